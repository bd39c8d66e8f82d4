//! The error of parsing a host or a host rule.

/// The most characters of the offending text that a message repeats.
const LONGEST_QUOTE: usize = 100;

/// A text that is not a [`Host`](super::Host) or a [`HostRule`](super::HostRule).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a {expected}: {cause}{}", hint(.suggestion.as_deref()))]
pub struct HostError {
    text: String,
    expected: &'static str,
    pub(super) cause: &'static str,
    suggestion: Option<String>,
}

impl HostError {
    pub(super) fn new(text: &str, expected: &'static str, cause: &'static str) -> Self {
        let text = text.chars().take(LONGEST_QUOTE).collect();
        Self { text, expected, cause, suggestion: None }
    }

    pub(super) fn suggesting(self, suggestion: Option<String>) -> Self {
        Self { suggestion, ..self }
    }

    /// The valid text that was probably meant.
    pub fn suggestion(&self) -> Option<&str> {
        self.suggestion.as_deref()
    }
}

fn hint(suggestion: Option<&str>) -> String {
    suggestion.map(|text| format!("; write \"{text}\"")).unwrap_or_default()
}
