//! The files that each shell reads when it starts. A shell that is not named here reads those of
//! `sh`.

use std::path::{Path, PathBuf};

use sandbox_env::snapshot::Shell;

use crate::command::inputs::Inputs;

/// Returns those of the user's start-up files that exist.
pub(super) fn of_user(shell: Shell, inputs: &Inputs) -> Vec<PathBuf> {
    let place = |name: &str| {
        let set = inputs.policy.env().set.get(std::ffi::OsStr::new(name));
        let value = set.map(AsRef::as_ref).or(inputs.variable(name));
        value.map(Path::new).filter(|path| path.is_absolute())
    };
    // `ENV` must name a regular file, because a directory would be granted with all its contents.
    let overridden = variable(shell).and_then(place);
    let overridden = overridden.filter(|path| shell == Shell::Zsh || path.is_file());
    let files = place("HOME").map(|home| candidates(shell, home, overridden));
    files.into_iter().flatten().filter(|file| file.exists()).collect()
}

/// The environment variable that tells the shell where its start-up files are, if it has one.
pub(super) fn variable(shell: Shell) -> Option<&'static str> {
    match shell {
        Shell::Bash => None,
        Shell::Zsh => Some("ZDOTDIR"),
        _ => Some("ENV"),
    }
}

/// The user's files and directories that the shell may read as it starts. `overridden` is the value
/// of its [`variable`].
fn candidates(shell: Shell, home: &Path, overridden: Option<&Path>) -> Vec<PathBuf> {
    const ZSH: &[&str] = &[".zshenv", ".zprofile", ".zshrc", ".zlogin"];
    let names: &[&str] = match shell {
        Shell::Bash => &[".bash_profile", ".bash_login", ".bashrc", ".bash_aliases", ".bashrc.d"],
        Shell::Zsh => &[".zshrc.d", ".oh-my-zsh"],
        _ => &[".shrc"],
    };
    let mut files: Vec<_> = names.iter().chain(&[".profile"]).map(|it| home.join(it)).collect();
    if shell == Shell::Zsh {
        // ~/.zshenv often moves the rest to ~/.config/zsh.
        for directory in [home, &home.join(".config/zsh")].into_iter().chain(overridden) {
            files.extend(ZSH.iter().map(|name| directory.join(name)));
        }
    } else {
        files.extend(overridden.map(Path::to_owned));
    }
    files
}

/// The system's files and directories that the shell may read as it starts.
pub(super) fn of_system(shell: Shell) -> &'static [&'static str] {
    match shell {
        Shell::Bash => &["/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/bashrc"],
        Shell::Zsh => &["/etc/zsh", "/etc/zshenv", "/etc/zprofile", "/etc/zshrc", "/etc/zlogin"],
        _ => &["/etc/profile", "/etc/profile.d"],
    }
}
