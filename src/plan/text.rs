//! A plan as text for people.

use super::{
    Action, Change,
    Colour::{Bold, Dim, Green, Red, Yellow},
    Field, Palette, Plan,
    outcome::{Group, Orphan, Summary, Unread, Verdict},
};

impl Plan {
    pub fn text(&self, palette: Palette) -> String {
        let mut blocks: Vec<_> = self.groups.iter().map(|group| group_lines(group, palette)).collect();
        let mut section = |heading, lines: Vec<String>| {
            if !lines.is_empty() {
                blocks.push([vec![palette.paint(Bold, heading)], lines].concat());
            }
        };
        let orphan = |Orphan { kind, name, reason }: &Orphan| {
            format!("  ? {} {}", Palette::plain(format!("{kind} {name}:")), palette.paint(Dim, reason))
        };
        section("Orphans, which deckhand leaves alone", self.orphans.iter().map(orphan).collect());
        let unread = |Unread { what, error }: &Unread| palette.paint(Red, format!("  ! {what}: {error}"));
        section("Could not read or plan", self.unread.iter().map(unread).collect());
        blocks.push(vec![self.conclusion(palette)]);
        blocks.iter().map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
    }

    fn conclusion(&self, palette: Palette) -> String {
        let Summary { create, update, delete, interrupt_traffic } = self.summary;
        let counts = format!("{create} to create, {update} to update, {delete} to delete");
        let counts = match interrupt_traffic {
            0 => counts,
            some => format!("{counts}; {some} would interrupt traffic"),
        };
        match self.verdict {
            Verdict::NoChanges => palette.paint(Green, "No changes: safe to swap."),
            Verdict::Changes => palette.paint(Bold, format!("Plan: {counts}.")),
            Verdict::Incomplete => palette.paint(Red, format!("The plan is incomplete. So far: {counts}.")),
        }
    }
}

fn group_lines(Group { cause, changes, notes }: &Group, palette: Palette) -> Vec<String> {
    let mut lines = vec![palette.paint(Bold, format!("{} {}", cause.kind, cause.name).trim_end())];
    for change in changes {
        lines.push(headline(change, palette));
        lines.extend(change.fields.iter().map(|field| field_line(field, palette)));
    }
    lines.extend(notes.iter().map(|note| palette.paint(Dim, format!("  note: {note}"))));
    lines
}

fn headline(Change { action, kind, name, interrupts_traffic, .. }: &Change, palette: Palette) -> String {
    let line = match action {
        Action::Create => palette.paint(Green, format!("  + create {kind} {name}")),
        Action::Update => palette.paint(Yellow, format!("  ~ update {kind} {name}")),
        Action::Delete => palette.paint(Red, format!("  - DELETE {kind} {name}")),
    };
    if *interrupts_traffic { line + &palette.paint(Red, "  [interrupts traffic]") } else { line }
}

fn field_line(Field { name, old, new }: &Field, palette: Palette) -> String {
    match (old, new) {
        (Some(old), Some(new)) => {
            format!("      ~ {}: {} -> {}", Palette::plain(name), palette.paint(Red, old), palette.paint(Green, new))
        }
        (None, Some(new)) => palette.paint(Green, format!("      + {name}: {new}")),
        (Some(old), None) => palette.paint(Red, format!("      - {name}: {old}")),
        (None, None) => format!("      ~ {}", Palette::plain(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Cause;

    #[test]
    fn a_plan_reads_field_by_field_and_shows_neither_secrets_nor_control_characters() {
        let changes = vec![
            Change::update("pool", "a").field("port", Some("80".into()), Some("81".into())).removing("member", "n1"),
            Change::delete("rule", "b\n\x1b[2J").interrupting(),
            Change::create("Secret", "shop/key").adding("data.key", "aHVudGVyMg==").without_secrets(),
        ];
        let group = Group { cause: Cause::new("Service", "shop/web"), changes, notes: vec!["it waits".into()] };
        let orphan = Orphan { kind: "pool".into(), name: "c".into(), reason: "no Service".into() };
        let expected = r"Service shop/web
  ~ update pool a
      ~ port: 80 -> 81
      - member: n1
  - DELETE rule b\n\u{1b}[2J  [interrupts traffic]
  + create Secret shop/key
      + data.key: (hidden)
  note: it waits

Orphans, which deckhand leaves alone
  ? pool c: no Service

Plan: 1 to create, 1 to update, 1 to delete; 1 would interrupt traffic.
";
        assert_eq!(Plan::new("gce", vec![group], vec![orphan], Vec::new()).text(Palette::default()), expected);
    }
}
