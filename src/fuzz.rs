//! Feeds a parser damaged copies of good input. Tests that use it are named `fuzz_*`, and `make fuzz` runs them longer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const CASES: u64 = 1000;
/// What tends to break a parser: the ends of number ranges, characters of several bytes, and every kind of delimiter.
const JUNK: &str = "0 1 -1 255 256 65535 65536 2147483648 4294967296 9223372036854775807 -9223372036854775808 \
                    18446744073709551616 1e999 é ✓ 😀 İ \u{feff} \u{2028} \u{85} \0 \t \n \r \r\n \\ \" ' ` # ; : , . .. \
                    - + * / % %d $ @ & ! ? | = == < > ( ) [ ] { } null";

/// Calls `check` with each sample, and then with mutations of them. `check` panics on a fault.
pub fn texts(samples: &[&str], check: impl Fn(&str)) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect(name));
    let mut rng = Rng::with_seed(setting("FUZZ_SEED", 1));
    let mutations = (0..setting("FUZZ_CASES", CASES)).map(|_| mutation(&mut rng, samples));
    for text in samples.iter().map(|&sample| sample.to_owned()).chain(mutations) {
        assert!(catch_unwind(AssertUnwindSafe(|| check(&text))).is_ok(), "the input was {text:?}");
    }
}

fn mutation(rng: &mut Rng, samples: &[&str]) -> String {
    let mut text = samples[rng.usize(..samples.len())].to_owned();
    let junk: Vec<_> = JUNK.split(' ').chain([" "]).collect();
    for _ in 0..rng.usize(1..=3) {
        let (place, donor) = (span(rng, &text), samples[rng.usize(..samples.len())]);
        let piece = junk[rng.usize(..junk.len())];
        match rng.u8(..12) {
            0..=1 => text.replace_range(place, ""),
            2..=4 => text.replace_range(place, piece),
            5..=7 => text.insert_str(place.start, piece),
            8..=9 => text.replace_range(place, &donor[span(rng, donor)]),
            10 => text.insert_str(place.start, &text[place.clone()].repeat(rng.usize(1..40))),
            _ => text.truncate(place.start),
        }
    }
    text
}

/// Mostly a short one.
fn span(rng: &mut Rng, text: &str) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let longest = if rng.bool() { 3 } else { 24 };
    start..text.ceil_char_boundary(start + rng.usize(..=longest))
}

#[test]
#[should_panic(expected = "the input was")]
fn a_cut_inside_a_character_is_found() {
    texts(&["abc"], |text| drop(text.get(..text.len().min(1)).unwrap().to_owned()));
}
