//! What differs from shell to shell.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;

/// A family of shells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shell {
    /// GNU bash.
    Bash,
    /// zsh.
    Zsh,
    /// A POSIX shell, such as dash.
    Sh,
}

impl Shell {
    pub(super) const ALL: &[Self] = &[Self::Bash, Self::Zsh, Self::Sh];

    /// The family of a program, going by its name: `zsh`, `/bin/bash`, `dash`.
    pub fn of_program(program: impl AsRef<OsStr>) -> Option<Self> {
        match Path::new(&program).file_name()?.to_str()? {
            "bash" => Some(Self::Bash),
            "zsh" => Some(Self::Zsh),
            "sh" | "dash" | "ash" => Some(Self::Sh),
            _ => None,
        }
    }

    /// Its usual program.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Bash => "bash",
            Self::Zsh => "zsh",
            Self::Sh => "sh",
        }
    }

    /// A program and its arguments, which run `program` as an interactive login shell and print its
    /// state. What the start-up files print goes nowhere. If `program` is not found, the command
    /// prints nothing and exits with 127.
    pub fn capture_command(self, program: impl AsRef<OsStr>) -> Vec<OsString> {
        let dump = match self {
            Self::Bash => include_str!("scripts/dump.bash"),
            Self::Zsh => include_str!("scripts/dump.zsh"),
            Self::Sh => include_str!("scripts/dump.sh"),
        };
        let launch = ["/bin/sh", "-c", include_str!("scripts/launch.sh"), "sh"].map(OsStr::new);
        let login = ["-l", "-i", "+m", "-c", dump].map(OsStr::new);
        launch.into_iter().chain([program.as_ref()]).chain(login).map(Into::into).collect()
    }

    #[cfg(unix)]
    pub(super) const fn without_startup_files(self) -> &'static [&'static str] {
        match self {
            Self::Bash => &["--noprofile", "--norc"],
            Self::Zsh => &["-f"],
            Self::Sh => &[],
        }
    }
}

impl fmt::Display for Shell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
