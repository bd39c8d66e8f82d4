//! The supported shells, and the commands that differ between them.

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

    /// Returns the family of a program from its file name, such as `zsh`, `/bin/bash` or `dash`.
    pub fn of_program(program: impl AsRef<OsStr>) -> Option<Self> {
        match Path::new(&program).file_name()?.to_str()? {
            "bash" => Some(Self::Bash),
            "zsh" => Some(Self::Zsh),
            "sh" | "dash" | "ash" => Some(Self::Sh),
            _ => None,
        }
    }

    /// The usual name of the shell's program.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Bash => "bash",
            Self::Zsh => "zsh",
            Self::Sh => "sh",
        }
    }

    /// Returns a program and its arguments, which run `program` as an interactive login shell and
    /// print its state. The output of the start-up files is discarded. If `program` is not found,
    /// the command prints nothing and exits with 127.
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
