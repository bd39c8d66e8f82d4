//! What differs from shell to shell.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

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

    /// The variable that tells the shell where its start-up files are, if one does.
    #[doc(hidden)]
    pub const fn startup_variable(self) -> Option<&'static str> {
        match self {
            Self::Bash => None,
            Self::Zsh => Some("ZDOTDIR"),
            Self::Sh => Some("ENV"),
        }
    }

    /// The user's files and folders that the shell may read as it starts. `moved` is the value of
    /// its [`startup_variable`](Self::startup_variable).
    #[doc(hidden)]
    pub fn startup_files(self, home: &Path, moved: Option<&Path>) -> Vec<PathBuf> {
        const ZSH: &[&str] = &[".zshenv", ".zprofile", ".zshrc", ".zlogin"];
        let names: &[&str] = match self {
            Self::Bash => {
                &[".bash_profile", ".bash_login", ".bashrc", ".bash_aliases", ".bashrc.d"]
            }
            Self::Zsh => &[".zshrc.d", ".oh-my-zsh"],
            Self::Sh => &[".shrc"],
        };
        let mut files: Vec<_> = names.iter().chain(&[".profile"]).map(|it| home.join(it)).collect();
        if self == Self::Zsh {
            // ~/.zshenv often moves the rest to ~/.config/zsh.
            for folder in [home, &home.join(".config/zsh")].into_iter().chain(moved) {
                files.extend(ZSH.iter().map(|name| folder.join(name)));
            }
        } else {
            files.extend(moved.map(Path::to_owned));
        }
        files
    }

    /// The system's files and folders that the shell may read as it starts.
    #[doc(hidden)]
    pub const fn system_startup_files(self) -> &'static [&'static str] {
        match self {
            Self::Bash => &["/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/bashrc"],
            Self::Zsh => &["/etc/zsh", "/etc/zshenv", "/etc/zprofile", "/etc/zshrc", "/etc/zlogin"],
            Self::Sh => &["/etc/profile", "/etc/profile.d"],
        }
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
