//! Which transports and clusters the operator's policy allows.

use std::ffi::OsStr;

use crate::text::quoted;
use crate::{Effective, Error};

/// Refuses a transport, given as its program and arguments, that the operator's policy does not allow.
pub fn check_transport(policy: &Effective, words: &[impl AsRef<OsStr>]) -> Result<(), Error> {
    let Some(allowed) = &policy.remote else { return Ok(()) };
    let words = || words.iter().map(AsRef::as_ref);
    let is_listed =
        |entry: &String| split_words(entry).is_ok_and(|it| it.iter().map(OsStr::new).eq(words()));
    if allowed.transports.iter().any(is_listed) {
        return Ok(());
    }
    let command = words().collect::<Vec<_>>().join(OsStr::new(" "));
    Err(refusal("transport", &command, "transports", &allowed.transports))
}

/// Refuses a context of `kubectl` that the operator's policy does not allow.
pub fn check_context(policy: &Effective, context: &str) -> Result<(), Error> {
    match &policy.remote {
        Some(allowed) if !allowed.contexts.iter().any(|it| it == context) => {
            Err(refusal("Kubernetes context", context.as_ref(), "contexts", &allowed.contexts))
        }
        _ => Ok(()),
    }
}

fn refusal(noun: &str, name: &OsStr, key: &str, listed: &[String]) -> Error {
    let listed: Vec<_> = listed.iter().map(quoted).collect();
    let others =
        if listed.is_empty() { String::new() } else { format!("use {}, or ", listed.join(" or ")) };
    Error::new(format!(
        "the operator's policy does not allow the {noun} {}; {others}have the operator add it to \
         remote.{key}",
        quoted(name)
    ))
}

/// Splits a command into words as a POSIX shell would, and expands nothing.
pub fn split_words(command: &str) -> Result<Vec<String>, Error> {
    let problem = match shlex::split(command) {
        _ if command.contains('\0') => "contains a NUL character",
        None => "ends within quotes or after a backslash",
        Some(words) if words.first().is_none_or(String::is_empty) => "names no program",
        Some(words) => return Ok(words),
    };
    Err(Error::new(format!("the command {} {problem}", quoted(command))))
}

/// Whether the operator's policy decides which transports and contexts can be used.
pub fn restricts_remote(policy: &Effective) -> bool {
    policy.remote.is_some()
}
