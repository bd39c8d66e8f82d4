//! The script that turns a fork of the init into the confined command.
//!
//! [`script`] is the only place that decides the order of the steps. Every Linux backend calls it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use sandbox_policy::printable;

use super::init::syscalls::StdStream;
use super::init::{Fd, Kept, Script};
use super::landlock::Ruleset;
use super::limits::Limits;
use super::seccomp::Filter;
use super::{audit, identity};
use crate::contract::Terminal;
use crate::resolve::Owner;
use crate::{Job, Launch};

// `InitProcess::start` sends these with the script, in this order.
const STREAMS: [(StdStream, Fd); 3] = [
    (StdStream::Input, Fd::received(0)),
    (StdStream::Output, Fd::received(1)),
    (StdStream::Error, Fd::received(2)),
];
const TERMINAL: Fd = Fd::received(3);
const CALLER_PIDFD: Fd = Fd::received(4);

/// What a script is made for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Launch(&'a Launch<'a>),
    /// The script is printed, or run up to the exec.
    DryRun,
}

impl<'a> Purpose<'a> {
    pub fn terminal(self) -> Option<&'a Terminal> {
        match self {
            Self::Launch(launch) => launch.terminal,
            Self::DryRun => None,
        }
    }
}

/// All that differs from one backend to the next.
pub(crate) struct Setup<'a> {
    pub job: &'a Job,
    pub purpose: Purpose<'a>,
    pub variables: BTreeMap<OsString, OsString>,
    /// `None` where a container engine applies the limits.
    pub limits: Option<Limits<'a>>,
    /// `None` for a command that is not confined.
    pub confinement: Option<Confinement>,
    /// Adds the steps that the init takes before it forks, such as making the mounts.
    pub before_fork: &'a dyn Fn(&mut Script),
    /// Adds the steps that the init takes while the command is being set up, which waits for them.
    pub after_fork: &'a dyn Fn(&mut Script),
}

pub(crate) struct Confinement {
    /// The user that a command of root's runs as, if it is not root.
    pub run_as: Option<Owner>,
    pub ruleset: Option<Ruleset>,
    /// The backend's own filter. The calls that the limits and the audit need are added to it.
    pub filter: Filter,
    /// Whether the backend serves `--audit`.
    pub can_audit: bool,
}

pub(crate) fn script(setup: Setup<'_>) -> Script {
    let Setup { job, purpose, variables, limits, confinement, before_fork, after_fork } = setup;
    let mut script = Script::for_launch();
    prepare_init(&mut script, purpose);
    before_fork(&mut script);
    script.fork(|script| {
        // The limits come first, so that everything which the command allocates is charged to it.
        limits.iter().for_each(|limits| limits.apply(script, purpose));
        take_streams(script, purpose);
        match confinement {
            Some(confinement) => confine(script, job, confinement, limits.as_ref()),
            None => {
                script.await_init();
                enter_directory(script, job);
            }
        }
        // The command's variables, such as `LD_PRELOAD`, first exist here, after all confinement.
        exec(script, job, &variables, purpose);
    });
    // Only the command may hold its streams open.
    for fd in STREAMS.map(|(_, fd)| fd).into_iter().chain([TERMINAL, CALLER_PIDFD]) {
        script.close(fd);
    }
    after_fork(&mut script);
    script
}

fn confine(script: &mut Script, job: &Job, confinement: Confinement, limits: Option<&Limits<'_>>) {
    let Confinement { run_as, ruleset, mut filter, can_audit } = confinement;
    // These rules open the sandbox's own mounts, which may take the capabilities dropped below.
    let ruleset = ruleset.map(|ruleset| ruleset.add_inner_rules(script));
    // The host's root is still mounted, and the network not ready, until the init has finished.
    script.await_init();
    // Changing ids takes capabilities too.
    identity::switch_user(script, run_as);

    // With no new privileges, not even root gets its capabilities back from an exec. Landlock and
    // seccomp also require that.
    script.step("drop every capability, and forbid new privileges");
    script.set_no_new_privs();
    script.clear_capabilities();

    // This uses the command's own rights, so that it starts nowhere that it could not have gone.
    enter_directory(script, job);
    if let Some(ruleset) = ruleset {
        script.step("enforce the Landlock ruleset");
        script.landlock_restrict_self(ruleset);
        script.close(ruleset);
    }

    // The filter comes last, since it would refuse or report some of the calls above. The audit
    // adds its calls last, since it leaves every earlier refusal as it is.
    limits.iter().for_each(|limits| limits.restrict(&mut filter));
    if can_audit {
        audit::watch_calls(&mut filter, job);
    }
    filter.install(script);
}

/// Empties the init's bounding set, which the command inherits. That takes `CAP_SETPCAP`; without
/// it, `PR_SET_NO_NEW_PRIVS` alone keeps the command from gaining a capability.
pub(crate) fn empty_bounding_set(script: &mut Script) {
    script.step("empty the bounding set of capabilities");
    drop_bounding_from(script, 0);
}

/// The first capability that cannot be dropped, or that this kernel lacks, ends the list.
fn drop_bounding_from(script: &mut Script, capability: u32) {
    if capability < 48 {
        script.drop_from_bounding_set(capability).tolerate(&[libc::EINVAL, libc::EPERM]);
        script.if_succeeded(|script| drop_bounding_from(script, capability + 1));
    }
}

fn prepare_init(script: &mut Script, purpose: Purpose<'_>) {
    script.step("put the init in a session of its own, where it cannot be inspected");
    script.set_not_dumpable();
    script.chdir(Path::new("/"));
    // The init leads a session already if bubblewrap or a container engine started it.
    script.setsid().tolerate(&[libc::EPERM]);
    if purpose.terminal().is_some() {
        script.step("give that session a private terminal");
        script.set_controlling_terminal(TERMINAL);
        let terminal = script.dup(TERMINAL);
        script.keep(terminal, Kept::Terminal);
    }
    if let Purpose::Launch(_) = purpose {
        // The socket alone would not show that the caller has died: a fork of it keeps that open.
        let caller = script.dup(CALLER_PIDFD);
        script.keep(caller, Kept::Lifeline);
    }
}

fn take_streams(script: &mut Script, purpose: Purpose<'_>) {
    script.step("give the command its streams and a process group");
    STREAMS.into_iter().for_each(|(stream, fd)| script.set_stream(stream, fd));
    script.new_process_group();
    if purpose.terminal().is_some_and(|terminal| !terminal.on_demand) {
        let own = script.getpid();
        script.tcsetpgrp(TERMINAL, own);
    }
}

fn enter_directory(script: &mut Script, job: &Job) {
    script.step(format!("enter the working directory {}", printable(job.cwd())));
    script.chdir(job.cwd());
}

fn exec(
    script: &mut Script,
    job: &Job,
    variables: &BTreeMap<OsString, OsString>,
    purpose: Purpose<'_>,
) {
    script.step("execute the command");
    let argv = [job.program()].into_iter().chain(job.args().iter().map(|it| &**it));
    match purpose {
        Purpose::Launch(_) => script.exec(&job.exec_candidates(variables), argv, variables),
        Purpose::DryRun => script.exit(),
    }
}
