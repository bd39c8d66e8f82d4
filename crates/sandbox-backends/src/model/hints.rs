//! The flags that a denial suggests, quoted so that they can be pasted into a shell.

use std::ffi::OsStr;
use std::path::Path;

use sandbox_policy::internal::AddressClass;
use sandbox_policy::{Host, HostRule, printable};

/// The reason for denying a path that no rule mentions.
pub(crate) const NO_RULE: &str = "no rule grants it";

/// Quotes `text` as one shell word, and escapes it for a terminal.
pub(crate) fn shell_quote(text: impl AsRef<OsStr>) -> String {
    let text = printable(text);
    if !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "/._-+:@,=".contains(it)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Returns `FLAG PATH`, unless the path needs escaping for a terminal and so could not be pasted
/// back.
pub(crate) fn path_flag(flag: &str, path: &Path) -> Option<String> {
    (path.to_str() == Some(&printable(path))).then(|| format!("{flag} {}", shell_quote(path)))
}

/// Returns the flag that allows a host. None is suggested for a cloud metadata service, which
/// serves credentials.
pub(crate) fn allow_host_flag(host: &Host, port: u16) -> Option<String> {
    let rule = HostRule::allowing(host.clone(), Some(port));
    (host.address().map(AddressClass::of) != Some(AddressClass::Metadata))
        .then(|| format!("--allow-host {}", shell_quote(rule.to_string())))
}
