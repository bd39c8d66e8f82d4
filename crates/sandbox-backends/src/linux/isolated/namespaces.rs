//! The `namespaces` backend: the init makes its own namespaces, and its own mounts.

use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS};

use super::{Isolator, has_own_network};
use crate::linux::identity::Identity;
use crate::linux::init::{Init, Script, call};
use crate::linux::mounts::{self, MountTree};
use crate::linux::{affinity, command, network, userns};
use crate::run::thread::lock;
use crate::{Error, Job, Request};

pub(crate) struct Namespaces;

/// An init that makes its namespaces and the mounts that most jobs have, while the policy is resolved.
/// It knows of no command yet, so dropping it leaves no trace.
pub(crate) struct HeadStart {
    own_network: bool,
    begun: Result<Init, Error>,
}

impl HeadStart {
    /// `None` if another backend is asked for.
    pub fn begin(request: &Request) -> Option<Self> {
        let comes_first = matches!(request.policy.backend(), "auto" | Namespaces::NAME);
        // A guess, which `start` checks against the job.
        let own_network = !request.policy.hosts().is_unrestricted();
        (comes_first && request.backend.is_none()).then(|| Self::new(own_network))
    }

    fn new(own_network: bool) -> Self {
        let identity = Identity::of_caller();
        let begun = Init::spawn(CLONE_NEWUSER | CLONE_NEWPID).and_then(|init| {
            let moved = init.pid().map_or(Ok(()), affinity::send_elsewhere);
            moved.map_err(|error| Error::setup("give the init this thread's CPUs", error))?;
            identity.map_from_outside(&init)?;
            let script = first_script(own_network, &identity);
            init.begin(script).and(Ok(init))
        });
        Self { own_network, begun }
    }
}

fn first_script(own_network: bool, identity: &Identity) -> Script {
    let mut script = Script::for_prologue();
    identity.map_from_inside(&mut script);
    script.step("create mount, IPC and UTS namespaces");
    script.forbidding_means_unavailable();
    call!(script, SYS_unshare, CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS);
    mounts::begin(&mut script);
    // The init keeps what it has, and the command inherits the empty set.
    command::empty_bounding_set(&mut script);
    if own_network {
        script.step("create a network namespace");
        script.forbidding_means_unavailable();
        call!(script, SYS_unshare, CLONE_NEWNET);
        network::bring_up_loopback(&mut script);
    }
    script
}

impl Isolator for Namespaces {
    const NAME: &str = "namespaces";

    fn first_steps(job: &Job, _: &MountTree, identity: &Identity) -> Result<Vec<String>, Error> {
        Ok(first_script(has_own_network(job), identity).into_steps())
    }

    fn start(job: &Job, _: &MountTree, _: &Identity) -> Result<Init, Error> {
        let own_network = has_own_network(job);
        let early = lock(&job.head_start).take().filter(|it| it.own_network == own_network);
        early.unwrap_or_else(|| HeadStart::new(own_network)).begun.map_err(Self::explain)
    }

    fn before_fork(script: &mut Script, job: &Job, tree: &MountTree) {
        mounts::finish(script, tree, job.policy().memory());
    }

    fn after_fork(script: &mut Script) {
        mounts::let_go_of_the_host(script);
    }

    fn explain(error: Error) -> Error {
        userns::with_cure(error)
    }
}
