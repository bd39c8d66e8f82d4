//! The `landlock` backend, for hosts that forbid namespaces.
//!
//! Landlock rules grant only the access that is safe without supervision. A seccomp supervisor
//! performs the remaining system calls for the command. `docs/landlock.md` describes the design.

mod access_tree;
mod credentials;
mod dispatcher;
mod files;
mod guarantees;
mod ipc;
mod process_tree;
mod processes;
mod sockets;
mod view;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use super::Driver;
use crate::contract::{Capabilities, Stages};
use crate::linux::confine::{self, Confinement, Purpose, Setup};
use crate::linux::init::{Init, InitProcess, Monitors, Script, Watcher};
use crate::linux::landlock::{self, Ruleset};
use crate::linux::limits::{self, Isolation, Limits, PrivateFiles, RunCgroups};
use crate::linux::network::managed;
use crate::linux::seccomp::{Filter, Reply};
use crate::linux::{accounts, audit};
use crate::model::RootFs;
use crate::resolve::temporary::new_short_run_directory;
use crate::workspace::{TemporaryDirectory, redirected};
use crate::{Backend, Error, Guarantees, Job, Launch, Process};
use access_tree::AccessTree;
use credentials::Credentials;
use dispatcher::Dispatcher;
use files::{Files, Substitutes, View};
use process_tree::ProcessTree;
use sockets::{EgressRouter, Sockets};

const NAME: &str = "landlock";

/// The reply to a system call, or the errno that it fails with.
type Outcome = Result<Reply, Errno>;
const SUCCESS: Outcome = Ok(Reply::Value(0));

pub(super) const DRIVER: Driver = Driver {
    capabilities: Capabilities {
        root_fs: RootFs::Filtered,
        audit: true,
        inline_signals: true,
        restricts_absent_paths: true,
        sessions: true,
        stages: Stages::Copies,
        launch_grace: crate::linux::init::LAUNCH_GRACE,
        remedy: limits::remedy,
        ..Capabilities::DEFAULT
    },
    new: |_, resources| Box::new(Landlock { cgroups: resources.cgroups.clone() }),
};

struct Landlock {
    cgroups: RunCgroups,
}

impl Backend for Landlock {
    fn name(&self) -> &str {
        NAME
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        guarantees::check_host()?;
        managed::check_ports(job)?;
        Credentials::of(job)?;
        let mut guarantees = guarantees::state(job);
        self.limits(job).state(&mut guarantees);
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        Ok(self.dry_run_script(job, ProcessTree { init: 1 })?.into_steps())
    }

    fn probe(&self, job: &Job) -> Result<(), Error> {
        let init = Init::spawn()?;
        InitProcess::dry_run(&init, &self.dry_run_script(job, process_tree_of(&init)?)?)
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let job = launch.job();
        // The init is spawned first, so that it finishes its exec while the script is built.
        let init = Arc::new(Init::spawn()?);
        let (tree, credentials) = (process_tree_of(&init)?, Credentials::of(job)?);
        let mut monitors = Monitors::default();
        let servers = Arc::default();
        let egress_router = EgressRouter::new(launch, &servers, &mut monitors)?;
        let create = |_| TemporaryDirectory::create(&new_short_run_directory());
        let private = job.private_directories().next().map(create).transpose()?;
        let private_path = private.as_ref().map(TemporaryDirectory::path);
        let terminal = launch.terminal.map(|terminal| &*terminal.path);
        let mut access_tree = AccessTree::plan(job, private_path, terminal);
        let git_config = view::copy_git_configs(launch.git_configs, private_path, &mut access_tree);
        let access_tree = Arc::new(access_tree);

        let mut variables = job.environment(NAME);
        egress_router
            .iter()
            .for_each(|egress_router| egress_router.set_variables(&mut variables, job));
        let mut limits = self.limits(job);
        if let Some(private) = private {
            limits = limits.counting(PrivateFiles::Directory(private.path().into()));
            prepare_private_tmp(&private, &access_tree, credentials, &mut variables)
                .map_err(|error| Error::setup("make the private temporary directory", error))?;
            if credentials.owner.is_some() && job.private_home.is_some() {
                use_temporary_home(launch, &private, credentials, &mut variables)
                    .map_err(|error| Error::setup("make a home for the run", error))?;
            }
            monitors.watchers.push(Box::new(private));
        }
        let accounts = accounts::replaced_files(job, &variables);
        let sandbox = Sandbox { job, access_tree: &access_tree, tree, credentials };
        let script = sandbox.script(limits, variables, Purpose::Launch(launch))?;

        let generated = [managed::replaced_files(job), accounts].concat();
        let substitutes = Substitutes::new(job, generated.clone());
        let view = View { access_tree: access_tree.clone(), substitutes, git_config };
        let files = Files::new(job, view, tree, init.clone());
        let live = Arc::new(view::LiveView {
            latest: access_tree.clone().into(),
            launched: access_tree,
            generated,
            supervisor: files.new_view.clone(),
        });
        // It can add any path, so it goes after the follower that can refuse a port.
        monitors.followers.push(Box::new(live.clone()));
        monitors.handlers.push(Box::new(Dispatcher {
            credentials: Some(credentials),
            tree,
            files: files.share(),
            sockets: Sockets::new(job, tree, servers, egress_router)?,
            ipc_objects: ipc::IpcObjects::default(),
        }));
        self.limits(job).add_monitors(&mut monitors, &init, launch.observer)?;
        audit::add_monitors(&mut monitors, launch, audit::Root::Shared(live));
        Ok(Box::new(InitProcess::start(init, &script, launch, monitors)?))
    }
}

/// This watcher only keeps the directory until the process tree and its supervisor have exited.
impl Watcher for TemporaryDirectory {}

impl Landlock {
    fn limits<'a>(&'a self, job: &'a Job) -> Limits<'a> {
        Limits::new(job, &self.cgroups, Isolation::Seccomp)
    }

    fn dry_run_script(&self, job: &Job, tree: ProcessTree) -> Result<Script, Error> {
        let (access_tree, credentials) =
            (&AccessTree::plan(job, None, None), Credentials::of(job)?);
        let sandbox = Sandbox { job, access_tree, tree, credentials };
        sandbox.script(self.limits(job), BTreeMap::new(), Purpose::DryRun)
    }
}

fn process_tree_of(init: &Init) -> Result<ProcessTree, Error> {
    let unknown = || Error::setup("get the PID of the init", Errno::SRCH);
    Ok(ProcessTree { init: init.pid().ok_or_else(unknown)? })
}

/// Creates the private replacement for `/tmp`. Programs that honour `TMPDIR` use it directly,
/// without redirection by the supervisor, if its path is short.
fn prepare_private_tmp(
    private: &TemporaryDirectory,
    access_tree: &AccessTree,
    credentials: Credentials,
    variables: &mut BTreeMap<OsString, OsString>,
) -> io::Result<()> {
    let tmp = access_tree.redirected_path(Path::new("/tmp")).map(|(directory, _)| directory);
    credentials.populate_private(private, tmp.as_deref().and_then(Path::file_name))?;
    if let Some(tmp) = tmp.filter(|_| !access_tree.hides_private_paths()) {
        variables.entry("TMPDIR".into()).or_insert_with(|| tmp.into());
    }
    Ok(())
}

/// The lasting home is in root's state directory, which the workspace's owner cannot enter, and no
/// mount can lead past that.
fn use_temporary_home(
    launch: &Launch<'_>,
    private: &TemporaryDirectory,
    credentials: Credentials,
    variables: &mut BTreeMap<OsString, OsString>,
) -> io::Result<()> {
    let (job, mut directory) = (launch.job(), private.handle().try_clone()?);
    if let Some(owner) = credentials.owner {
        directory = directory.creating_as(owner.user, owner.group);
    }
    let home = directory.create_dir("home", 0o700)?;
    let failures = redirected::make_all(&home, &job.redirected.home, |_| true);
    failures.into_iter().for_each(|line| launch.observer.notice(line));
    if !job.policy_sets("HOME") {
        variables.insert("HOME".into(), home.path().into());
    }
    launch.observer.notice(
        "the home lasts only for this run, since the workspace's owner cannot enter root's state \
         directory; run as that user to keep it"
            .into(),
    );
    Ok(())
}

/// The inputs from which one launch's script and seccomp filter are built.
struct Sandbox<'a> {
    job: &'a Job,
    access_tree: &'a AccessTree,
    tree: ProcessTree,
    credentials: Credentials,
}

impl Sandbox<'_> {
    fn script(
        &self,
        limits: Limits<'_>,
        variables: BTreeMap<OsString, OsString>,
        purpose: Purpose<'_>,
    ) -> Result<Script, Error> {
        let mut ruleset = Ruleset::new(self.job, landlock::abi(), purpose)?;
        self.access_tree.allow(&mut ruleset)?;
        let run_as = self.credentials.owner;
        Ok(confine::script(Setup {
            job: self.job,
            purpose,
            variables,
            limits: Some(limits),
            confinement: Some(Confinement {
                run_as,
                ruleset: Some(ruleset),
                filter: self.filter(purpose),
                can_audit: DRIVER.capabilities.audit,
                enters_copy: true,
            }),
            before_fork: &confine::empty_bounding_set,
            after_fork: &|script| {
                // As the command's user, the init can signal and trace it with no capability.
                crate::linux::identity::switch_user(script, run_as);
                // Changing the UID or GID resets the dumpable flag.
                script.set_not_dumpable();
            },
        }))
    }

    fn filter(&self, purpose: Purpose<'_>) -> Filter {
        let shares_terminal = matches!(purpose, Purpose::Launch(launch)
            if launch.terminal.is_none() && launch.streams.iter().any(IsTerminal::is_terminal));
        let mut filter = Filter::baseline();
        dispatcher::add_filter_rules(&mut filter);
        files::add_filter_rules(&mut filter, self.job, self.access_tree);
        sockets::add_filter_rules(&mut filter, self.job);
        processes::add_filter_rules(&mut filter, self.tree, landlock::abi(), shares_terminal);
        ipc::add_filter_rules(&mut filter);
        filter
    }
}
