//! Figures side by side, as Markdown tables that also read well in a terminal.

use crate::scenario::{Figure, Reading, SCALE, Unit};
use crate::soak::Sample;

type Row = [String; 5];

const IS_NUMERIC: [bool; 5] = [false, true, true, true, false];

/// Our figures beside Go's, with a verdict on each target.
pub fn comparison(ours: &[Figure], heading: &str, theirs: &[Figure]) -> String {
    let rows = ours.iter().map(|ours| {
        let theirs = theirs.iter().find(|theirs| theirs.metric == ours.metric);
        let ratio = theirs.and_then(|theirs| ratio(ours, theirs));
        let target = ours.metric.target.zip(ratio).map(|((numerator, denominator), ratio)| {
            format!("{numerator}/{denominator}: {}", verdict(ratio, f64::from(numerator) / f64::from(denominator)))
        });
        let theirs = theirs.map(value).unwrap_or_default();
        [ours.metric.name.to_owned(), value(ours), theirs, factor(ratio), target.unwrap_or_default()]
    });
    table(["", "deckhand", heading, "Ratio", "Target"], rows)
}

/// The costs of one scenario at `size` and at [`SCALE`] times that.
pub fn growth(size: u32, small: &[Figure], large: &[Figure]) -> String {
    let rows = small.iter().zip(large).filter(|(small, _)| small.metric.scales).map(|(small, large)| {
        let ratio = ratio(large, small);
        let target = ratio.map(|ratio| format!("{SCALE}: {}", verdict(ratio, SCALE.into())));
        [small.metric.name.to_owned(), value(small), value(large), factor(ratio), target.unwrap_or_default()]
    });
    table(["", &size.to_string(), &(size * SCALE).to_string(), "Ratio", "Target"], rows)
}

/// Every figure of one scenario at two sizes.
pub fn sizes([few, many]: [usize; 2], small: &[Figure], large: &[Figure]) -> String {
    let rows = small.iter().zip(large).map(|(small, large)| {
        [small.metric.name.to_owned(), value(small), value(large), factor(ratio(large, small)), String::new()]
    });
    table(["", &few.to_string(), &many.to_string(), "Ratio", ""], rows)
}

/// Figures with no Go program beside them, some with the most that they may be.
pub fn ceilings(figures: &[(Figure, Option<f64>)]) -> String {
    let rows = figures.iter().map(|(figure, ceiling)| {
        let judged = match (figure.reading, *ceiling) {
            (Reading::Measured(found), Some(most)) => {
                let ceiling = figure.metric.is(most);
                Some((value(&ceiling), ratio(figure, &ceiling), verdict(found, most)))
            }
            _ => None,
        };
        let (most, ratio, verdict) = judged.unwrap_or_default();
        [figure.metric.name.to_owned(), value(figure), most, factor(ratio), verdict.to_owned()]
    });
    table(["", "deckhand", "At most", "Ratio", "Target"], rows)
}

pub fn soak(samples: &[Sample]) -> String {
    let rows = samples.iter().map(|Sample { after, rounds, anonymous, descriptors }| {
        let minutes = format!("{:.0} min", after.as_secs_f64() / 60.0);
        [minutes, rounds.to_string(), format!("{anonymous:.2} MiB"), descriptors.to_string(), String::new()]
    });
    table(["After", "Rounds", "Anonymous memory", "Open files", ""], rows)
}

/// One row for each load, and one column for each of its four figures.
pub fn limits(loads: &[(&str, [Figure; 4])]) -> String {
    let [a, b, c, d] = loads[0].1.map(|figure| figure.metric.name);
    let rows = loads.iter().map(|(load, figures)| {
        let [a, b, c, d] = figures.each_ref().map(value);
        [(*load).to_owned(), a, b, c, d]
    });
    table(["", a, b, c, d], rows)
}

fn ratio(above: &Figure, below: &Figure) -> Option<f64> {
    match (above.reading, below.reading) {
        (Reading::Measured(above), Reading::Measured(below)) if below > 0.0 => Some(above / below),
        _ => None,
    }
}

fn verdict(ratio: f64, limit: f64) -> &'static str {
    if ratio <= limit { "met" } else { "MISSED" }
}

fn factor(ratio: Option<f64>) -> String {
    match ratio {
        None => String::new(),
        Some(ratio) if 0.0 < ratio && ratio < 0.01 => "<0.01".to_owned(),
        Some(ratio) => format!("{ratio:.2}"),
    }
}

fn value(figure: &Figure) -> String {
    match (figure.reading, figure.metric.unit) {
        (Reading::GaveUp(patience), _) => format!("gave up after {patience:?}"),
        (Reading::Measured(value), Unit::Mebibytes) => format!("{value:.1} MiB"),
        (Reading::Measured(value), Unit::Seconds) if value < 1.0 => format!("{:.0} ms", value * 1000.0),
        (Reading::Measured(value), Unit::Seconds) => format!("{value:.1} s"),
        (Reading::Measured(value), Unit::Count) => format!("{value:.0}"),
        (Reading::Measured(value), Unit::Average) => format!("{value:.1}"),
    }
}

fn table(headings: [&str; 5], rows: impl Iterator<Item = Row>) -> String {
    let mut rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; 5] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |row: &Row| {
        let cells = row.iter().zip(widths).zip(IS_NUMERIC).map(|((cell, width), is_numeric)| {
            if is_numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::scenario::{CPU_TIME, DRIFT_REPAIR, PEAK_RSS, TIME_TO_CONVERGE};

    #[test]
    fn a_target_is_judged_only_where_both_sides_have_a_figure() {
        let ours = [PEAK_RSS.is(25.0), CPU_TIME.is(2.0), TIME_TO_CONVERGE.is(9.0), DRIFT_REPAIR.is(0.05)];
        let theirs = [DRIFT_REPAIR.gave_up(Duration::from_secs(10)), CPU_TIME.is(4.0), PEAK_RSS.is(100.0)];
        assert_eq!(
            comparison(&ours, "Go", &theirs).lines().collect::<Vec<_>>(),
            [
                "|                  | deckhand |                Go | Ratio | Target      |",
                "| ---------------- | -------- | ----------------- | ----- | ----------- |",
                "| Peak RSS         | 25.0 MiB |         100.0 MiB |  0.25 | 1/4: met    |",
                "| CPU time         |    2.0 s |             4.0 s |  0.50 | 1/3: MISSED |",
                "| Time to converge |    9.0 s |                   |       |             |",
                "| Drift repair     |    50 ms | gave up after 10s |       |             |",
            ]
        );
    }

    #[test]
    fn growth_judges_costs_against_the_load() {
        let small = [PEAK_RSS.is(10.0), CPU_TIME.is(1.0), DRIFT_REPAIR.is(0.1)];
        let large = [PEAK_RSS.is(30.0), CPU_TIME.is(11.0), DRIFT_REPAIR.is(0.1)];
        assert_eq!(
            growth(300, &small, &large).lines().skip(2).collect::<Vec<_>>(),
            [
                "| Peak RSS | 10.0 MiB | 30.0 MiB |  3.00 | 10: met    |",
                "| CPU time |    1.0 s |   11.0 s | 11.00 | 10: MISSED |",
            ]
        );
    }
}
