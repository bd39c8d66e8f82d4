//! Why a variable was kept or dropped.

use std::ffi::OsString;
use std::fmt;

use sandbox_policy::printable;

/// Whether one environment variable was kept, and why. It never contains the value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The variable's name.
    pub name: OsString,
    /// Whether the command gets it.
    pub kept: bool,
    /// The reason why it was kept or dropped.
    pub reason: Reason,
}

/// Why a variable was kept or dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// Kept: `env.set` gives its value.
    Set,
    /// Kept: this entry of `env.pass` covers it.
    Passed(OsString),
    /// Kept: `env.paths` names it.
    Path,
    /// Kept: it is one of the core variables.
    Core,
    /// Kept: `env.inherit` is `all`.
    Inherited,
    /// Dropped: this entry of `env.remove` covers it.
    Removed(OsString),
    /// Dropped: its name looks like a secret's.
    Secret,
    /// Dropped: it holds a URL with a password.
    PasswordInUrl,
    /// Dropped: it makes programs load or run code.
    InjectsCode,
    /// Dropped: no rule passes it on.
    NotInherited,
    /// Dropped: execve(2) cannot pass this name or value.
    Malformed,
    /// Dropped: it describes the host, and a container image supplies the system.
    OfTheHost,
    /// Kept, without any credential in it: it configures a tool, or names certificate authorities.
    ToolSetting,
    /// Dropped: it names a proxy, which the command cannot reach.
    Proxy,
    /// Kept, with a placeholder for its value: it is a secret of the policy.
    Placeholder,
}

impl Verdict {
    /// Creates a verdict. The reason says whether the variable is kept.
    pub fn new(name: impl Into<OsString>, reason: Reason) -> Self {
        Self { name: name.into(), kept: reason.keeps(), reason }
    }
}

impl Reason {
    fn keeps(&self) -> bool {
        matches!(
            self,
            Self::Set
                | Self::Passed(_)
                | Self::Path
                | Self::Core
                | Self::Inherited
                | Self::ToolSetting
                | Self::Placeholder
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed(entry) => return write!(f, "env.pass has \"{}\"", printable(entry)),
            Self::Removed(entry) => return write!(f, "env.remove has \"{}\"", printable(entry)),
            Self::Set => "env.set gives its value",
            Self::Path => "env.paths names it",
            Self::Core => "it is a core variable",
            Self::Inherited => "env.inherit is \"all\"",
            Self::Secret => "its name looks like a secret's",
            Self::PasswordInUrl => "it holds a URL with a password",
            Self::InjectsCode => "it makes programs load or run code",
            Self::NotInherited => "no rule passes it on",
            Self::OfTheHost => "the image supplies the system",
            Self::ToolSetting => "it is a tool's setting",
            Self::Proxy => "only the sandbox's own proxy can be reached",
            Self::Placeholder => "it is a secret, so it holds a placeholder",
            Self::Malformed => "no program can be given this name or value",
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.kept { "kept" } else { "dropped" };
        write!(f, "{} {outcome}: {}", printable(&self.name), self.reason)
    }
}
