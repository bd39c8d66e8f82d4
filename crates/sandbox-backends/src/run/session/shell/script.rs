//! Writes the shell code that restores a state, runs the caller's script, and saves the state again.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use sandbox_env::snapshot::Shell;
use sandbox_policy::printable;

use super::state::{self, State};
use super::syntax::{self, push_quoted};
use super::{Input, Variables};
use crate::{Error, ErrorKind};

/// Saving the state takes a third as long as starting bash. Most calls are one program with plain
/// arguments, which cannot change it.
fn can_change_state(input: Input<'_>, before: Option<&State>) -> bool {
    /// The keywords and the builtins of bash, less those that only print or test.
    const OWN_WORDS: &str = ". alias bg bind break builtin caller case cd command compgen complete compopt \
        continue coproc declare dirs disown enable eval exec exit export fc fg for function getopts hash \
        history if jobs let local logout mapfile popd printf pushd read readarray readonly return select set \
        shift shopt source suspend time trap typeset ulimit umask unalias unset until wait while";
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" ./:,+@%_=-".contains(byte);
    let script = input.script.unwrap_or_default().as_bytes();
    let Some(first) = script.split(|byte| *byte == b' ').find(|word| !word.is_empty()) else {
        return true;
    };
    input.cwd.is_some()
        || !input.env.is_empty()
        || !script.iter().all(is_plain)
        || first.contains(&b'=')
        || state::is_among(first, OWN_WORDS)
        || before.is_some_and(|state| state.may_define(first) || state.traces())
}

/// Returns the script that restores the state, and sets the variables that [`arguments`] uses.
pub(super) fn prologue<'a>(
    shell: Shell,
    before: Option<&State>,
    input: Input<'_>,
    functions: impl Iterator<Item = &'a Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let (mut script, save) = match shell {
        // Scripts often use descriptor 9 for a lock.
        Shell::Bash => {
            (b"exec 57>&9 9>&-; shopt -s expand_aliases\n".to_vec(), include_str!("save.bash"))
        }
        Shell::Zsh => (b"exec {__sandbox_fd}>&9 9>&-\n".to_vec(), include_str!("save.zsh")),
        _ => (b"exec 6>&9 7>&9 9>&-\n".to_vec(), include_str!("save.sh")),
    };
    let is_needed = shell != Shell::Bash || can_change_state(input, before);
    let save =
        save.split_inclusive('\n').filter(|line| is_needed && !line.trim_start().starts_with('#'));
    let list_functions = functions.flat_map(|name| {
        let name = String::from_utf8_lossy(name);
        format!("case $(\\command -V {name}) in *function*) \\command echo {name};; esac\n")
            .into_bytes()
    });
    // zsh keeps tracing to wherever its errors went when the traced `eval` began.
    let trace =
        if shell == Shell::Zsh && before.is_some_and(State::traces) { "set -x; " } else { "" };
    let own = [
        ("save", save.collect::<String>().into()),
        ("script", [trace.as_bytes(), input.script.unwrap_or_default().as_bytes()].concat()),
        ("options", before.map(|it| it.restore_options(shell)).unwrap_or_default()),
        ("functions", list_functions.collect::<Vec<_>>()),
    ];
    for (name, value) in own {
        script.extend(format!("__sandbox_{name}=").as_bytes());
        push_quoted(&mut script, &value);
        script.push(b'\n');
    }
    before.into_iter().for_each(|state| state.restore(shell, &mut script));
    script.extend(b"\\trap '{ \\eval \"${__sandbox_save-}\"; } 2>/dev/null' EXIT\n");
    if let Some(cwd) = input.cwd {
        script.extend(b"\\cd -- ");
        push_quoted(&mut script, cwd.as_bytes());
        script.extend(
            b" 2>/dev/null || { \\echo 'cannot enter the working directory' >&2; \\exit 125; }\n",
        );
    }
    for (name, value) in input.env {
        if !syntax::is_name(name.as_bytes()) {
            let message = format!("a shell cannot have a variable named {}", printable(name));
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        script.extend([br"\export ", name.as_bytes(), b"="].concat());
        push_quoted(&mut script, value.as_bytes());
        script.push(b'\n');
    }
    Ok(script)
}

/// Returns the shell's arguments. `restore` is the command that runs the [`prologue`].
pub(super) fn arguments(
    shell: Shell,
    restore: &str,
    has_script: bool,
    program: &OsStr,
    variables: &mut Variables,
) -> Vec<OsString> {
    let (flags, prefix, spare): (&[&str], _, _) = match shell {
        Shell::Bash => (&["--noprofile", "--norc"], r"\builtin ", 58),
        Shell::Zsh => (&["-f"], r"\builtin ", 8),
        _ => (&[], r"\", 8),
    };
    let dashes = if shell == Shell::Bash { "-- " } else { "" };
    let options = format!("{prefix}eval \"$__sandbox_options\"");
    // Under `set -x`, the trace of these commands goes to /dev/null. The state is saved here too,
    // since the script may have replaced the trap.
    let run = format!(
        "{restore}; {{ {options}; {prefix}eval {dashes}\"$__sandbox_script\" 2>&{spare} {spare}>&-; }} \
         {spare}>&2 2>/dev/null; {{ __sandbox_status=$?; {prefix}eval \"${{__sandbox_save-}}\"; }} \
         2>/dev/null; {prefix}exit \"$__sandbox_status\""
    );
    // `set -e` would end an interactive shell at the first mistake.
    let begin = format!("{restore}; {options}; {prefix}set +e");
    let rest: Vec<OsString> = match shell {
        _ if has_script => vec!["-c".into(), run.into(), program.into()],
        Shell::Bash => {
            let first = format!("unset PROMPT_COMMAND; {begin}");
            variables.insert("PROMPT_COMMAND".into(), first.into());
            vec!["-i".into()]
        }
        Shell::Zsh => {
            let then = OsString::from_vec([restore.as_bytes(), b"; exec \"$0\" -f -i"].concat());
            vec!["-c".into(), then, program.into()]
        }
        _ => vec!["-i".into(), "-s".into(), "-c".into(), begin.into()],
    };
    flags.iter().map(Into::into).chain(rest).collect()
}
