//! `--feature-gates`, by the rules of Kubernetes' component-base.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};

use super::flags;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Alpha,
    Beta,
    Stable,
}

#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub name: &'static str,
    pub stage: Stage,
    pub default: bool,
}

#[derive(Debug, Default)]
pub struct FeatureGates(BTreeMap<String, bool>);

impl FeatureGates {
    /// Reads each occurrence of the flag in turn. For one gate, the last setting counts.
    pub fn parse(occurrences: &[String], known: &[Gate]) -> Result<Self> {
        let mut settings = BTreeMap::new();
        for setting in occurrences.iter().flat_map(|list| list.split(',')).filter(|text| !text.trim().is_empty()) {
            let (name, value) = setting.split_once('=').with_context(|| format!("write {setting:?} as Name=true"))?;
            let name = name.trim();
            if !matches!(name, "AllAlpha" | "AllBeta") && !known.iter().any(|gate| gate.name == name) {
                let names: Vec<_> = known.iter().map(|gate| gate.name).collect();
                bail!("unknown feature gate {name:?}: the gates are {}", names.join(", "));
            }
            settings.insert(name.to_owned(), flags::boolean(value.trim()).with_context(|| format!("gate {name}"))?);
        }
        Ok(Self(settings))
    }

    /// What the command line says of `gate`: by name, else through `AllAlpha` or `AllBeta`.
    pub fn setting(&self, gate: Gate) -> Option<bool> {
        let group = match gate.stage {
            Stage::Alpha => "AllAlpha",
            Stage::Beta => "AllBeta",
            Stage::Stable => gate.name,
        };
        self.0.get(gate.name).or_else(|| self.0.get(group)).copied()
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.setting(gate).unwrap_or(gate.default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Gate = Gate { name: "New", stage: Stage::Alpha, default: false };
    const OLD: Gate = Gate { name: "Old", stage: Stage::Beta, default: true };

    fn parse(occurrences: &[&str]) -> Result<(bool, bool)> {
        let occurrences: Vec<_> = occurrences.iter().map(ToString::to_string).collect();
        FeatureGates::parse(&occurrences, &[NEW, OLD]).map(|gates| (gates.is_on(NEW), gates.is_on(OLD)))
    }

    #[test]
    fn a_name_beats_a_group_and_the_last_setting_wins() {
        assert_eq!(parse(&[""]).unwrap(), (false, true));
        assert_eq!(parse(&["New=true, Old = 0"]).unwrap(), (true, false));
        assert_eq!(parse(&["New=true", "New=false"]).unwrap(), (false, true));
        assert_eq!(parse(&["Old=true,AllBeta=false,AllAlpha=true"]).unwrap(), (true, true));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [("Nwe=true", "Nwe"), ("New", "New"), ("Old=yes", "Old")] {
            assert!(format!("{:#}", parse(&[text]).unwrap_err()).contains(named), "{text}");
        }
    }
}
