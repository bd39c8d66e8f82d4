//! Classifies an environment variable by its name and the form of its value.

use std::ffi::OsStr;

use crate::names::{
    CODE_INJECTING, CORE, CORE_ON_WINDOWS, SECRET_ENDINGS, SECRET_PARTS, SECRET_WORDS,
};

/// Whether an environment variable of this name is likely to hold a secret. Case is ignored.
pub(crate) fn looks_secret(name: impl AsRef<OsStr>) -> bool {
    let name = name.as_ref().to_string_lossy().to_ascii_uppercase();
    let is_secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    SECRET_PARTS.iter().any(|part| name.contains(part))
        || name.split(|c: char| !c.is_ascii_alphabetic()).any(is_secret_word)
}

pub(crate) fn is_core(name: &OsStr) -> bool {
    let is = |entry: &str| is_entry(entry, name);
    CORE.iter().copied().chain(sandbox_policy::internal::toolchain_variables()).any(is)
        || (cfg!(windows) && CORE_ON_WINDOWS.iter().copied().any(is))
}

pub(crate) fn injects_code(name: &OsStr) -> bool {
    CODE_INJECTING.iter().any(|entry| is_entry(entry, name))
}

fn is_entry(entry: &str, name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    match entry.strip_suffix('*') {
        Some(prefix) => name.get(..prefix.len()).is_some_and(|n| same_name(n, prefix.as_bytes())),
        None => same_name(name, entry.as_bytes()),
    }
}

pub(crate) fn same_name(one: &[u8], other: &[u8]) -> bool {
    if cfg!(windows) { one.eq_ignore_ascii_case(other) } else { one == other }
}

/// Whether the value contains a URL with a password, or with a token in place of the user name.
pub(crate) fn holds_password(value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    value.split("://").skip(1).any(|rest| {
        let url = rest.split(char::is_whitespace).next().unwrap_or(rest);
        has_secret_user(url) || has_secret_parameter(url)
    })
}

fn has_secret_user(url: &str) -> bool {
    /// A user name of at least this length is assumed to be a token.
    const SHORTEST_TOKEN: usize = 20;
    let Some((before_at, _)) = url.split_once('@') else { return false };
    let authority = before_at.split(['/', '?', '#']).next().unwrap_or(before_at);
    let is_all_user = authority.len() == before_at.len();
    match authority.rsplit_once(':') {
        // People leave a slash in a password unescaped, but in `host:8080/@scope` the colon starts
        // a port.
        Some((_, after)) => is_all_user || after.parse::<u16>().is_err(),
        None => is_all_user && authority.len() >= SHORTEST_TOKEN,
    }
}

fn has_secret_parameter(url: &str) -> bool {
    let mut parameters = url.split(['?', '&', ';']).skip(1).filter_map(|pair| pair.split_once('='));
    parameters.any(|(name, value)| !value.is_empty() && looks_secret(name))
}
