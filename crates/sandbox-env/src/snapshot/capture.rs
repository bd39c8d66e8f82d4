//! Parses the output of the capture command.
//!
//! The output is a list of NUL-terminated fields: the environment before the start-up files ran, an
//! empty field, the options, the aliases, the functions, the environment afterwards, an empty
//! field, and `end`.

use std::collections::BTreeMap;

use sandbox_policy::Env;

use super::file::split_at;
use super::{Malformed, Shell, Snapshot, permitted, variable_name};

/// Each shell process sets these for itself, so they are not stored.
const PER_PROCESS: &[&str] = &["PWD", "OLDPWD", "SHLVL", "_"];

/// bash sets these itself and refuses an assignment to them. Start-up files often export them for
/// Docker.
const READ_ONLY_IN_BASH: &[&str] = &["UID", "EUID"];

/// Options that say how the shell was started, need a terminal, or would print the snapshot.
const NOT_REPLAYED: &[&str] = &[
    "debug",
    "emacs",
    "exec",
    "expand_aliases",
    "globalrcs",
    "hashdirs",
    "histexpand",
    "history",
    "ignoreeof",
    "interactive",
    "login",
    "login_shell",
    "monitor",
    "onecmd",
    "privileged",
    "rcs",
    "restricted",
    "restricted_shell",
    "shinstdin",
    "singlecommand",
    "stdin",
    "verbose",
    "vi",
    "xtrace",
    "zle",
];

impl Snapshot {
    /// Reads what [`Shell::capture_command`] printed, and filters its exports by `policy`.
    ///
    /// Only the changes that the start-up files made are kept. A variable that the shell inherited
    /// is not stored, so a replay gets its value from its own run.
    pub fn from_capture(shell: Shell, printed: &[u8], policy: &Env) -> Result<Self, Malformed> {
        let mut fields = printed.split(|&byte| byte == 0);
        let before = variables(&mut fields);
        let [options, aliases, functions] = [(); 3].map(|()| fields.next().unwrap_or_default());
        let after = variables(&mut fields);
        if fields.next() != Some(b"end") {
            return Err(Malformed::Incomplete);
        }
        let changed = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
        let unset = before.keys().filter(|name| !after.contains_key(*name));
        let exports = changed
            .map(|(name, value)| (name.clone(), Some(value.to_vec())))
            .chain(unset.map(|name| (name.clone(), None)))
            .collect();

        // Functions come before the options and aliases that would change how they are parsed. The
        // braces make the shell parse all alias commands before it defines the first alias.
        let (first, last): (&[u8], &[u8]) = match shell {
            Shell::Bash => (b"shopt -s extglob\n", b"shopt -s expand_aliases\n}"),
            // zsh starts with aliases of its own, which may be the names of functions.
            Shell::Zsh => (b"unalias -m '*'\n", b":\n}"),
            Shell::Sh => (b"", b":\n}"),
        };
        let aliases = if shell == Shell::Sh { alias_commands(aliases) } else { aliases.to_vec() };
        let mut exports = permitted(&exports, policy);
        let mut options = option_commands(shell, options);
        for name in READ_ONLY_IN_BASH.iter().filter(|_| shell == Shell::Bash) {
            options.extend(exports.remove(*name).flatten().map(|_| format!("export {name}\n")));
        }
        let definitions = [first, functions, options.as_bytes(), b"{\n", &aliases, last].concat();
        Ok(Self { shell, exports, definitions })
    }
}

fn variables<'a>(fields: &mut impl Iterator<Item = &'a [u8]>) -> BTreeMap<String, &'a [u8]> {
    let entries = fields.take_while(|field| !field.is_empty());
    entries
        .filter_map(|entry| split_at(entry, b'='))
        .filter_map(|(name, value)| Some((variable_name(name)?, value)))
        .filter(|(name, _)| !PER_PROCESS.contains(&name.as_str()))
        .collect()
}

/// Turns a listing of options into commands. Each line ends in an option's name. zsh lists bare
/// names, with the prefix `no` for those that are unset.
fn option_commands(shell: Shell, listing: &[u8]) -> String {
    let is_replayed = |line: &&str| {
        let name = line.rsplit(' ').next().unwrap_or(line);
        !NOT_REPLAYED.contains(&name.strip_prefix("no").unwrap_or(name))
    };
    let command = if shell == Shell::Zsh { "setopt " } else { "" };
    let listing = String::from_utf8_lossy(listing);
    listing.lines().filter(is_replayed).map(|line| format!("{command}{line}\n")).collect()
}

/// Turns a listing of aliases into commands. A POSIX shell lists `name='value'`, and a value may
/// span lines.
fn alias_commands(listing: &[u8]) -> Vec<u8> {
    let mut commands = Vec::new();
    let (mut at_start, mut escaped, mut quote) = (true, false, None);
    for &byte in listing {
        if std::mem::take(&mut at_start) {
            commands.extend(b"alias ");
        }
        commands.push(byte);
        match (quote, byte) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(open), _) if open == byte => quote = None,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'\\') => escaped = true,
            (None, b'\n') => at_start = true,
            _ => {}
        }
    }
    commands
}
