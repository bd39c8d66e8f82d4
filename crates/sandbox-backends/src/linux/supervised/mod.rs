//! The `landlock` backend, for hosts that forbid namespaces.
//!
//! Landlock grants only what is safe without help, and a supervisor makes the remaining calls for
//! the command. `docs/landlock.md` has the design.

mod account;
mod files;
mod guarantees;
mod ipc;
mod keeper;
mod layout;
mod processes;
mod raw;
mod sockets;
mod tree;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use sandbox_policy::Guarantee;

use super::audit;
use super::command::{self, Purpose};
use super::init::{Attendants, Init, InitProcess, Script, Watcher, call};
use super::landlock::{self, Ruleset};
use super::limits::{Enclosure, Limits};
use super::seccomp::{Filter, Reply};
use crate::job::TemporaryFolder;
use crate::{Backend, Error, Guarantees, Job, Launch, Process};
use account::Account;
use files::Files;
use keeper::Keeper;
use layout::Layout;
use sockets::{Outside, Sockets};
use tree::Tree;

const NAME: &str = "landlock";

/// The answer to a call, or the error that it fails with.
type Outcome = Result<Reply, Errno>;
const DONE: Outcome = Ok(Reply::Value(0));

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

pub(crate) struct Landlock;

impl Backend for Landlock {
    fn name(&self) -> &str {
        NAME
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        guarantees::check_host()?;
        super::network::managed::check_ports(job)?;
        Account::of(job)?;
        let mut guarantees = guarantees::state(job);
        limits(job).state(&mut guarantees);
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        Ok(rehearsal(job, Tree { init: 1 })?.into_steps())
    }

    fn probe(&self, job: &Job) -> Result<(), Error> {
        let init = Init::spawn(0)?;
        InitProcess::rehearse(&init, &rehearsal(job, tree_of(&init)?)?)
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let job = launch.job();
        // First, so that it finishes its exec while the script is written.
        let init = Arc::new(Init::spawn(0)?);
        let (tree, account) = (tree_of(&init)?, Account::of(job)?);
        let mut attendants = Attendants::default();
        let outside = Outside::new(launch, &mut attendants)?;
        let private =
            layout::private_folders(job).next().map(|_| TemporaryFolder::new()).transpose()?;
        let terminal = launch.terminal.map(|terminal| &*terminal.path);
        let layout =
            Arc::new(Layout::plan(job, private.as_ref().map(TemporaryFolder::path), terminal));

        let mut variables = job.environment(NAME);
        outside.iter().for_each(|outside| outside.set_variables(&mut variables, job));
        if let Some(private) = private {
            furnish(&private, &layout, account, &mut variables)
                .map_err(|error| Error::setup("make the private temporary folder", error))?;
            attendants.watchers.push(Box::new(private));
        }
        let script = Setup { job, layout: &layout, tree, account }
            .script(&variables, Purpose::Launch(launch));

        let sight = audit::Root::Shared(layout.clone());
        let replaced = outside.as_ref().map(Outside::replaced_files).unwrap_or_default();
        attendants.handlers.push(Box::new(Keeper {
            account: Some(account),
            tree,
            files: Files::new(job, layout, tree, init.clone(), replaced),
            sockets: Sockets::new(job, tree, outside),
            objects: ipc::Objects::default(),
        }));
        limits(job).attend(&mut attendants, &init, launch.observer)?;
        audit::attend(&mut attendants, launch, sight);
        Ok(Box::new(InitProcess::start(init, &script, launch, &[], attendants)?))
    }
}

/// It is only kept, until the tree and its supervisor are gone.
impl Watcher for TemporaryFolder {}

fn limits(job: &Job) -> Limits<'_> {
    Limits::new(job, Enclosure::Filter)
}

fn tree_of(init: &Init) -> Result<Tree, Error> {
    let unknown = || Error::setup("learn the id of the init", Errno::SRCH);
    Ok(Tree { init: init.pid().ok_or_else(unknown)? })
}

/// Makes what stands in for `/tmp`. Programs that honour `TMPDIR` get there with no detour.
fn furnish(
    private: &TemporaryFolder,
    layout: &Layout,
    account: Account,
    variables: &mut BTreeMap<OsString, OsString>,
) -> io::Result<()> {
    if let Some((folder, _)) = layout.moved(Path::new("/tmp")) {
        rustix::fs::mkdir(&folder, rustix::fs::Mode::RWXU)?;
        account.hand_over(&folder)?;
        if !variables.contains_key(OsStr::new("TMPDIR")) {
            variables.insert("TMPDIR".into(), folder.into());
        }
    }
    account.hand_over(private.path())
}

fn rehearsal(job: &Job, tree: Tree) -> Result<Script, Error> {
    let (layout, account) = (&Layout::plan(job, None, None), Account::of(job)?);
    Ok(Setup { job, layout, tree, account }.script(&BTreeMap::new(), Purpose::Rehearsal))
}

struct Setup<'a> {
    job: &'a Job,
    layout: &'a Layout,
    tree: Tree,
    account: Account,
}

impl Setup<'_> {
    fn script(&self, variables: &BTreeMap<OsString, OsString>, purpose: Purpose<'_>) -> Script {
        let Self { job, layout, account, .. } = *self;
        let mut script = Script::for_launch();
        command::prepare_init(&mut script, purpose);
        script.fork(|script| {
            limits(job).apply(script, purpose);
            command::take_streams(script, purpose);
            let ruleset =
                Ruleset::create(script, landlock::abi(), job.promises(Guarantee::UnixSockets));
            layout.allow(script, &ruleset);
            ruleset.allow_streams(script, purpose);
            command::empty_bounding_set(script);
            account.assume(script);
            command::drop_capabilities(script);
            command::enter_directory(script, job);
            ruleset.enforce(script);
            script.await_init();
            self.filter(purpose).install(script);
            command::exec(script, job, variables, purpose);
        });
        command::release_streams(&mut script);
        // As the same user it can signal and trace its tree with no capability.
        account.assume(&mut script);
        call!(script, SYS_prctl, libc::PR_SET_DUMPABLE, 0);
        script
    }

    fn filter(&self, purpose: Purpose<'_>) -> Filter {
        let shares_terminal = matches!(purpose, Purpose::Launch(launch)
            if launch.terminal.is_none() && launch.streams.iter().any(IsTerminal::is_terminal));
        let mut filter = Filter::baseline();
        keeper::watch(&mut filter);
        files::watch(&mut filter, self.layout.kernel_lists_all());
        sockets::watch(&mut filter, self.job);
        processes::watch(&mut filter, self.tree, landlock::abi(), shares_terminal);
        ipc::watch(&mut filter);
        limits(self.job).restrict(&mut filter);
        audit::watch_calls(&mut filter, self.job);
        filter
    }
}
