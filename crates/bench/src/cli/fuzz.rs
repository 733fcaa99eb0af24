//! Seeded mutations of valid inputs, for the parsers' tests.

const PIECES: &str = "0|1|-1|64|4294967296|18446744073709551615|99999999999999999999|1e999|nan|\
    x|:|,|+|=|*|(|)|[|]|{|}|\\|#|\"|'|&a|*a| |\n|\r\n|\0|é|--|n|A";

/// `SPINPARK_FUZZ_CASES` sets how many, for a longer run.
pub(super) fn mutations<'a>(seeds: &'a [&'a str]) -> impl Iterator<Item = String> + 'a {
    let cases = std::env::var("SPINPARK_FUZZ_CASES").map_or(3000, |cases| cases.parse().unwrap());
    let pieces: Vec<_> = PIECES.split('|').collect();
    (0..cases).map(move |case| {
        let mut rng = fastrand::Rng::with_seed(case);
        let mut text: Vec<char> = rng.choice(seeds).unwrap().chars().collect();
        for _ in 0..rng.usize(..4) {
            let start = rng.usize(..=text.len());
            let end = text.len().min(start + rng.usize(..4));
            let piece = match rng.usize(..4) {
                0 => String::new(),
                1 => rng
                    .choice(seeds)
                    .unwrap()
                    .chars()
                    .skip(rng.usize(..=start))
                    .take(rng.usize(..30))
                    .collect(),
                _ => rng.choice(&pieces).unwrap().to_string(),
            };
            text.splice(start..end, piece.chars());
        }
        text.into_iter().collect()
    })
}
