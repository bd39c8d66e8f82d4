//! The backends whose command has namespaces of its own: mounts decide what it sees, with Landlock
//! and seccomp on top. They differ only in who makes the namespaces and the mounts.

#[cfg(feature = "bubblewrap")]
pub(crate) mod bubblewrap;
#[cfg(feature = "namespaces")]
pub(crate) mod namespaces;

use std::path::Path;
use std::sync::Arc;

use sandbox_policy::{Guarantee, NetworkMode};

use super::command::{self, Purpose};
use super::identity::Identity;
use super::init::{Attendants, Init, InitProcess, Script};
use super::limits::{Enclosure, Limits};
use super::mounts::{CarveOuts, MountTree};
use super::network::managed;
use super::seccomp::Filter;
use super::{audit, landlock, network};
use crate::{Backend, Error, Guarantees, Job, Launch, Process};

/// A way of getting an init into new namespaces, and a tree of mounts around its command.
pub(crate) trait Isolator: Send + Sync {
    const NAME: &str;

    /// Fails where it is plain, and cheap to see, that this cannot work.
    fn check(_job: &Job) -> Result<(), Error> {
        Ok(())
    }

    /// What [`start`](Self::start) does, in words.
    fn first_steps(job: &Job, tree: &MountTree, identity: &Identity) -> Result<Vec<String>, Error>;

    /// Gives an init in all its namespaces, with its loopback up.
    fn start(job: &Job, tree: &MountTree, identity: &Identity) -> Result<Init, Error>;

    /// Adds the init's steps after which it sees the tree and has an empty bounding set.
    fn before_fork(script: &mut Script, job: &Job, tree: &MountTree);

    /// Adds steps that the init takes while the command is being confined, and that it waits for.
    fn after_fork(_script: &mut Script) {}

    /// Adds the way out to the error of a step that the host forbids.
    fn explain(error: Error) -> Error;
}

pub(crate) struct Isolated<I>(pub I);

impl<I: Isolator> Backend for Isolated<I> {
    fn name(&self) -> &str {
        I::NAME
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        I::check(job)?;
        managed::check_ports(job)?;
        let mut guarantees = Guarantees::default();
        guarantees.enforced(Guarantees::OF_NAMESPACES);
        network::state_guarantees(&mut guarantees, job, landlock::abi());
        limits(job).state(&mut guarantees);
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        let (tree, identity) = (mount_tree(job, None), Identity::of(job));
        let mut steps = I::first_steps(job, &tree, &identity)?;
        steps.extend(script::<I>(job, &tree, &identity, Purpose::Rehearsal).into_steps());
        Ok(steps)
    }

    fn probe(&self, job: &Job) -> Result<(), Error> {
        let (tree, identity) = (mount_tree(job, None), Identity::of(job));
        let init = I::start(job, &tree, &identity)?;
        let script = script::<I>(job, &tree, &identity, Purpose::Rehearsal);
        InitProcess::rehearse(&init, &script).map_err(I::explain)
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let job = launch.job();
        let identity = Identity::of(job);
        let tree = mount_tree(job, launch.terminal.map(|terminal| &*terminal.path));
        let script = script::<I>(job, &tree, &identity, Purpose::Launch(launch));
        let init = Arc::new(I::start(job, &tree, &identity)?);
        let mut attendants = Attendants::default();
        attendants.watchers.push(Box::new(CarveOuts::new(&tree, launch.observer)));
        managed::attend(&mut attendants, launch, &init)
            .and_then(|()| limits(job).attend(&mut attendants, &init, launch.observer))
            // The cause may be that the init has ended, for a reason that `auto` has to hear.
            .map_err(|error| init.conclude().err().map_or(error, I::explain))?;
        audit::attend(&mut attendants, launch, audit::Root::Own);
        let process = InitProcess::start(init, &script, launch, &[], attendants);
        Ok(Box::new(process.map_err(I::explain)?))
    }
}

fn limits(job: &Job) -> Limits<'_> {
    Limits::new(job, Enclosure::UserNamespace)
}

fn has_own_network(job: &Job) -> bool {
    job.policy().network_mode() != NetworkMode::Open || job.promises(Guarantee::Network)
}

fn mount_tree(job: &Job, terminal: Option<&Path>) -> MountTree {
    let mut tree = MountTree::plan(job, terminal);
    managed::replace_files(&mut tree, job);
    tree
}

fn script<I: Isolator>(
    job: &Job,
    tree: &MountTree,
    identity: &Identity,
    purpose: Purpose<'_>,
) -> Script {
    let mut script = Script::for_launch();
    command::prepare_init(&mut script, purpose);
    I::before_fork(&mut script, job, tree);
    script.fork(|script| {
        limits(job).apply(script, purpose);
        command::take_streams(script, purpose);
        let ruleset = landlock::second_layer(script, job, tree, purpose);
        script.await_init();
        identity.assume(script);
        command::drop_capabilities(script);
        // With the command's own rights, so that it starts nowhere that it could not have gone.
        command::enter_directory(script, job);
        if let Some(ruleset) = ruleset {
            ruleset.enforce(script);
        }
        let mut filter = Filter::baseline();
        managed::watch_connections(&mut filter, job);
        limits(job).restrict(&mut filter);
        audit::watch_calls(&mut filter, job);
        filter.install(script);
        let mut variables = job.environment(I::NAME);
        managed::set_variables(&mut variables, job);
        command::exec(script, job, &variables, purpose);
    });
    command::release_streams(&mut script);
    I::after_fork(&mut script);
    managed::open_sockets(&mut script, job);
    script
}
