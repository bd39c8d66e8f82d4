//! A session's shell. Each call starts a new process, which restores the state that the last one saved.
//!
//! So a call has streams and a status of its own, calls can run side by side, and nothing that a script
//! does can lose more than its own changes. The state and the script travel in environment variables,
//! which other users cannot read, and come back in a memfd.

mod script;
mod state;
mod syntax;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sandbox_env::snapshot::Shell;
use sandbox_policy::printable;

use crate::sys::thread::lock;
use crate::{Error, ErrorKind};
use script::{arguments, prologue};
use state::State;
use syntax::push_quoted;

/// The kernel takes 2 MiB of arguments and variables under the usual `ulimit -s`.
const MAX_SCRIPT: usize = 768 << 10;
const MAX_STATE: usize = 768 << 10;
/// The kernel takes 128 KiB in one variable.
const PART: usize = 120 << 10;

pub(super) type Variables = BTreeMap<OsString, OsString>;

pub(super) struct SessionShell {
    /// The programs to try, of which the first that exists stays.
    programs: Mutex<Vec<(OsString, Shell)>>,
    saved: Mutex<Option<Saved>>,
}

/// A state, and the session's variables that it was made from.
type Saved = (Arc<State>, Arc<Variables>);

/// What a caller asks of the shell.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    /// With none, the shell is interactive.
    pub script: Option<&'a OsStr>,
    pub args: &'a [OsString],
    pub cwd: Option<&'a OsStr>,
    pub env: &'a [(OsString, OsString)],
}

/// One call, as a program to execute.
pub(super) struct Call {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub variables: Variables,
    /// The process gets it as descriptor 9.
    pub output: File,
    shell: Shell,
    /// Whether the proxy that its variables name ends with it.
    has_own_proxy: bool,
    before: Option<Arc<State>>,
    session_variables: Arc<Variables>,
    definitions: state::Entries,
}

impl Call {
    pub fn has_directory(&self) -> bool {
        self.before.is_some()
    }
}

impl SessionShell {
    pub fn new(program: Option<&OsStr>) -> Result<Self, Error> {
        let programs = match program.map(|it| (it, Shell::of_program(it))) {
            // The bash of macOS is 3.2, which cannot print its options or its variables' attributes.
            None if cfg!(target_os = "macos") => vec![("/bin/zsh".into(), Shell::Zsh)],
            None => vec![("bash".into(), Shell::Bash), ("sh".into(), Shell::Sh)],
            Some((program, Some(shell))) => vec![(program.into(), shell)],
            Some((program, None)) => {
                let message = format!(
                    "the state of {} cannot be kept between calls; choose bash, zsh or sh",
                    printable(program)
                );
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        };
        Ok(Self { programs: Mutex::new(programs), saved: Mutex::default() })
    }

    /// Gives up a program that was not found. Returns whether there is another to try.
    pub fn fall_back(&self, call: &Call) -> bool {
        let mut programs = lock(&self.programs);
        if programs.len() > 1 && programs[0].0 == call.program && lock(&self.saved).is_none() {
            programs.remove(0);
        }
        programs[0].0 != call.program
    }

    #[cfg(target_os = "linux")]
    pub fn call(&self, input: Input<'_>, variables: &Arc<Variables>) -> Result<Call, Error> {
        let output = crate::sys::memfd::for_data("shell-state")
            .map_err(|error| Error::setup("make a file for the shell's state", error))?;
        self.call_with(input, variables, None, output)
    }

    /// The state is saved in `output`. A shell that is a run of its own opens that by its `path`.
    pub fn call_with(
        &self,
        input: Input<'_>,
        session_variables: &Arc<Variables>,
        path: Option<PathBuf>,
        output: File,
    ) -> Result<Call, Error> {
        let text = input.script.unwrap_or_default().as_bytes();
        if text.len() > MAX_SCRIPT || text.contains(&0) {
            let message =
                "a script can have up to 768 KiB and no NUL byte; write it to a file, and run that";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let ((program, shell), saved) =
            (lock(&self.programs)[0].clone(), lock(&self.saved).clone());
        let mut variables = Variables::clone(session_variables);
        // The state has the others, unless a script has unset them. bash drops `PS1` for a script.
        variables.retain(|name, _| {
            let is_known = saved
                .as_ref()
                .is_some_and(|(state, known)| known.contains_key(name) && !state.inherits(name));
            !is_known
                || path.is_some() && state::names_proxy(name.as_bytes())
                || name == "PATH"
                || name == "PS1"
                || !syntax::is_name(name.as_bytes())
        });
        let before = saved.map(|(state, _)| state);
        let mut definitions = before.as_ref().map(|it| it.definitions.clone()).unwrap_or_default();
        if shell == Shell::Sh {
            let found = syntax::function_definitions(text).into_iter();
            definitions.extend(found.map(|(name, text)| (name.into(), text.into())));
        }

        let mut prologue = prologue(shell, before.as_deref(), input, definitions.keys())?;
        if let Some(path) = &path {
            let mut open = b"exec 9>>".to_vec();
            push_quoted(&mut open, path.as_os_str().as_bytes());
            prologue = [open, prologue].join(&b'\n');
        }
        let names: Vec<_> =
            (0..prologue.len().div_ceil(PART)).map(|at| format!("__sandbox_{at}")).collect();
        let parts = prologue.chunks(PART).map(|part| OsStr::from_bytes(part).into());
        variables.extend(names.iter().map(Into::into).zip(parts));
        let restore = format!("eval \"unset {};${}\"", names.join(" "), names.join("$"));
        let mut args = arguments(shell, &restore, input.script.is_some(), &program, &mut variables);
        args.extend(input.args.iter().filter(|_| input.script.is_some()).cloned());

        let session_variables = session_variables.clone();
        let has_own_proxy = path.is_some();
        Ok(Call {
            has_own_proxy,
            program,
            args,
            variables,
            output,
            shell,
            before,
            session_variables,
            definitions,
        })
    }

    /// Takes the state that a call has saved. Returns a line for the user if it was too large.
    pub fn finish(&self, call: Call) -> Option<&'static str> {
        let size = call.output.metadata().ok()?.len();
        if size > MAX_STATE as u64 {
            return Some(
                "the shell's variables and functions are over 768 KiB, so this call's changes were not kept",
            );
        }
        let mut saved = vec![0; size as usize];
        call.output.read_exact_at(&mut saved, 0).ok()?;
        let mut state =
            State::parse(call.shell, &saved, &call.session_variables, call.definitions)?;
        if call.has_own_proxy {
            state.forget_proxies();
        }
        let mut saved = lock(&self.saved);
        let (state, known) = match saved.take() {
            // Other calls have changed it meanwhile.
            Some((mut latest, known))
                if call.before.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &latest)) =>
            {
                Arc::make_mut(&mut latest).merge(call.before.as_deref(), state);
                (latest, known)
            }
            _ => (Arc::new(state), call.session_variables),
        };
        *saved = Some((state, known));
        None
    }
}
