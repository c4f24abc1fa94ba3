//! What a jq expression may call: nothing that reads the environment, files, input or the clock.

use jaq_core::{
    Cv, Error, ValR,
    data::JustLut,
    load::parse::Def,
    native::{self, Fun, bome, v},
};
use jaq_json::Val;
use jaq_std::ValT as _;
use regex::{Captures, Regex};

use super::super::patterns;

pub type Data = JustLut<Val>;

/// What gojq has and jaq lacks. The Go agent's environment is empty too.
pub const PRELUDE: &str = "
    def IN(values): any(values == .; .);
    def IN(source; values): any(source == values; .);
    def env: {};
    {} as $ENV |";

/// These rest on jaq's functions for logs, mathematics, time and encodings, which are not built in.
const LEFT_OUT: &str = "stderr debug halt_error logb significand pow10 drem nexttoward scalb gamma todate fromdate \
                        @html @htmld @uri @urid @base64 @base64d";

pub fn definitions() -> impl Iterator<Item = Def<&'static str>> {
    let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    all.filter(|definition| !LEFT_OUT.split(' ').any(|name| name == definition.name))
}

pub fn functions() -> impl Iterator<Item = Fun<Data>> {
    // jaq offers its own only together with everything else, and on a second regex engine.
    let regular_expressions = [
        native::run::<Data>(("matches", v(2), |call| bome(scan(call, |piece| matches!(piece, Val::Arr(_)))))),
        native::run::<Data>(("split_", v(2), |call| bome(scan(call, |piece| !matches!(piece, Val::Arr(_)))))),
        native::run::<Data>(("split_matches", v(2), |call| bome(scan(call, |_| true)))),
    ];
    jaq_core::funs().chain(jaq_std::base_funs()).chain(jaq_json::funs()).chain(regular_expressions)
}

/// Cuts the input into matches, each a list of its groups, and the strings around them.
fn scan((mut context, input): Cv<'_, Data>, keep: fn(&Val) -> bool) -> ValR<Val> {
    let (flags, pattern) = (context.pop_var(), context.pop_var());
    let (text, flags) = (as_text(&input)?, if flags == Val::Null { "" } else { as_text(&flags)? });
    let modes = [('i', "(?i)"), ('m', "(?s)")].map(|(flag, mode)| if flags.contains(flag) { mode } else { "" });
    let regex = patterns::compile(&(modes.concat() + as_text(&pattern)?))
        .filter(|_| flags.chars().all(|flag| "gim".contains(flag)))
        .ok_or_else(|| Error::str("invalid regular expression"))?;

    let (mut pieces, mut done) = (Vec::new(), 0);
    for found in regex.captures_iter(text).take(if flags.contains('g') { usize::MAX } else { 1 }) {
        let whole = found.get_match();
        pieces.extend([text[done..whole.start()].to_owned().into(), groups(&regex, &found, text)]);
        done = whole.end();
    }
    pieces.push(text[done..].to_owned().into());
    Ok(pieces.into_iter().filter(keep).collect())
}

fn groups(regex: &Regex, found: &Captures<'_>, text: &str) -> Val {
    let groups = found.iter().zip(regex.capture_names()).filter_map(|(group, name)| {
        let group = group?;
        let fields = [
            ("offset", text[..group.start()].chars().count().into()),
            ("length", group.as_str().chars().count().into()),
            ("string", group.as_str().to_owned().into()),
            ("name", name.map_or(Val::Null, |name| name.to_owned().into())),
        ];
        Some(Val::obj(fields.into_iter().map(|(field, value)| (field.to_owned().into(), value)).collect()))
    });
    groups.collect()
}

fn as_text(value: &Val) -> Result<&str, Error<Val>> {
    value
        .as_utf8_bytes()
        .and_then(|bytes| str::from_utf8(bytes).ok())
        .ok_or_else(|| Error::typ(value.clone(), "string"))
}
