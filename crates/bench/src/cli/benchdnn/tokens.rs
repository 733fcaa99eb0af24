//! Splitting a batch file into tokens.

/// Each token with the number of the line on which it starts.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = (usize, String)> {
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    let mut words = lines
        .flat_map(|(number, line)| {
            line.split_whitespace()
                .take_while(|word| !word.starts_with('#'))
                .map(move |word| (number, word))
        })
        .peekable();
    let glued = std::iter::from_fn(move || {
        let (line, first) = words.next()?;
        let mut token = first.to_owned();
        while token.ends_with('\\') || words.next_if(|&(_, word)| word == "\\").is_some() {
            token.truncate(token.trim_end_matches('\\').len());
            token.extend(words.next().map(|(_, word)| word));
        }
        Some((line, token))
    });
    glued.filter(|(_, token)| !token.is_empty())
}

/// The name of `--name[=value]`, and its value.
pub(super) fn option(token: &str) -> Option<(&str, Option<&str>)> {
    if let Some(level) = token.strip_prefix("-v") {
        return Some(("verbose", Some(level)));
    }
    let option = token.strip_prefix("--")?;
    Some(option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value))))
}
