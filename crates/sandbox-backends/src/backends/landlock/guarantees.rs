//! The host requirements of this backend, and the guarantees that it provides.

use std::path::Path;

use sandbox_policy::Guarantee;

use crate::linux::landlock;
use crate::sys::enclosure::{self, Enclosure};
use crate::sys::{process_tree, seccomp};
use crate::{Error, ErrorKind, Guarantees, Job, Level};

pub(super) fn check_host() -> Result<(), Error> {
    let own_pid = std::process::id().to_string();
    let ptrace_scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let lacks_it_in = |place| landlock::abi() == 0 && enclosure::detect() == Some(place);
    let problem = if lacks_it_in(Enclosure::Gvisor) {
        enclosure::UNDER_GVISOR
    } else if landlock::abi() == 0 && seccomp::refuses_listeners() {
        "it is inside a sandbox that has a seccomp supervisor, and a process can have only one \
         above it"
    } else if lacks_it_in(Enclosure::Pod) {
        "this pod's node has no Landlock, or its seccomp profile forbids it: select a node that runs \
         Linux 5.15 with `landlock` in its `lsm=` list, and use the RuntimeDefault profile"
    } else if landlock::abi() == 0 {
        "the kernel has no Landlock: it needs Linux 5.15, with `landlock` in its `lsm=` list"
    } else if !Path::new("/proc/self").read_link().is_ok_and(|it| it == Path::new(&own_pid)) {
        "/proc is absent, or belongs to another pid namespace; mount one for this"
    } else if !process_tree::is_possible() {
        "/proc does not list child processes, so the process tree cannot be killed; it needs \
         CONFIG_PROC_CHILDREN"
    } else if ptrace_scope.is_ok_and(|scope| !matches!(scope.trim(), "0" | "1")) {
        "Yama keeps the supervisor from reading the command's arguments; \
         `sysctl kernel.yama.ptrace_scope=1` allows that"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unavailable, problem))
}

pub(super) fn state(job: &Job) -> Guarantees {
    let mut guarantees = Guarantees::default();
    guarantees
        .enforced([
            Guarantee::FsWrite,
            Guarantee::FsCarveOuts,
            Guarantee::UnixSockets,
            Guarantee::TreeKill,
            Guarantee::Stage,
        ])
        .proxied(job.policy())
        .missing(Guarantee::Mounts, "a mount at another path needs a mount namespace");
    let mut note = |guarantee, note: &str| {
        guarantees.set(guarantee, Level::Enforced, note.into());
    };
    note(
        Guarantee::FsRead,
        "a hidden file cannot be read, but its name, size and times can be learned",
    );
    note(Guarantee::Processes, "the ids of other processes are listed in /proc");
    note(
        Guarantee::Network,
        "a program on the host can reach a server inside, if it finds the port",
    );
    if job.non_root_owner().is_some() && rustix::process::geteuid().is_root() {
        let why = "the workspace's owner cannot enter root's state directory; run as that user";
        guarantees.missing(Guarantee::Stage, why);
    }
    // The command binds a published port itself, so only the proxy needs the feature.
    if job.needs_proxy() && !cfg!(feature = "egress") {
        guarantees.missing(Guarantee::Network, "this build was made without the `egress` feature");
    }
    guarantees
}
