//! The `bubblewrap` backend: the system's `bwrap` makes the namespaces and the mounts, and runs the
//! init as their first process.

mod arguments;
mod finish;
mod program;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use sandbox_policy::printable;

use super::Driver;
use crate::linux::identity::Identity;
use crate::linux::init::{self, Init, Script};
use crate::linux::namespaced::{self, NamespaceMaker, Namespaced, has_own_network};
use crate::linux::userns;
use crate::resolve::mount_plan::MountPlan;
use crate::{Error, ErrorKind, Job};
use arguments::{Arguments, Descriptors};
use program::Bwrap;

pub(super) const DRIVER: Driver = Driver {
    capabilities: namespaced::CAPABILITIES,
    new: |_, resources| {
        Box::new(Namespaced { maker: Bubblewrap, cgroups: resources.cgroups.clone() })
    },
};

struct Bubblewrap;

impl NamespaceMaker for Bubblewrap {
    const NAME: &str = "bubblewrap";

    fn check(&self, job: &Job) -> Result<(), Error> {
        Bwrap::find(job).map(drop)
    }

    fn first_steps(
        &self,
        job: &Job,
        plan: &MountPlan,
        identity: &Identity,
    ) -> Result<Vec<String>, Error> {
        let bwrap = Bwrap::find(job)?;
        let mut steps = vec![format!("start the init in {}", printable(bwrap.path()))];
        steps.extend(arguments(&bwrap, job, plan)?.lines());
        steps.extend(finish::script(plan, identity).into_steps());
        Ok(steps)
    }

    fn start(&self, job: &Job, plan: &MountPlan, identity: &Identity) -> Result<Init, Error> {
        let bwrap = Bwrap::find(job)?;
        let (mut init, pipes) = spawn(&bwrap, &arguments(&bwrap, job, plan)?)?;
        let Pipes { information, go_on, messages } = pipes;
        let mapped = first_pid(information).and_then(|pid| {
            init.set_pid(pid);
            identity.map_all_from_outside(&init)
        });
        drop(go_on);
        // Only an init that runs can answer, so whatever fails before that is bwrap's set-up.
        if let Err(error) = mapped.and_then(|()| init.run(Script::new())) {
            drop(init);
            return Err(failure(&bwrap, messages, &error));
        }
        init.run(finish::script(plan, identity)).map_err(Self::explain)?;
        finish::check_mounts(&init, plan)?;
        Ok(init)
    }

    fn before_fork(script: &mut Script, job: &Job, plan: &MountPlan) {
        crate::linux::confine::empty_bounding_set(script);
        if job.policy().memory().is_some() {
            finish::send_private_directories(script, plan);
        }
    }

    fn explain(error: Error) -> Error {
        if error.kind() != ErrorKind::Unavailable {
            return error;
        }
        let cure = "this step takes a capability inside the sandbox, which an AppArmor profile for \
                    bwrap can withhold; the `namespaces` backend does not go through bwrap";
        Error::new(error.kind(), format!("{error}; {cure}"))
    }
}

fn arguments(bwrap: &Bwrap, job: &Job, plan: &MountPlan) -> Result<Arguments, Error> {
    // The limit counts these directories in any case. A size also makes a write that is too large fail.
    let size = job.policy().memory().filter(|_| bwrap.can_size_directories());
    Arguments::new(plan, has_own_network(job), size)
}

struct Pipes {
    /// Where bwrap says which process the init is to be.
    information: PipeReader,
    /// bwrap waits for its end before it sets anything up.
    go_on: UnixStream,
    /// Its standard error, which is not the command's.
    messages: PipeReader,
}

fn spawn(bwrap: &Bwrap, arguments: &Arguments) -> Result<(Init, Pipes), Error> {
    let prepare = || {
        let mut passed = Descriptors::default();
        let (socket, theirs) = UnixStream::pair()?;
        let (information, information_end) = io::pipe()?;
        let (go_on, waiting_end) = UnixStream::pair()?;
        let (messages, messages_end) = io::pipe()?;
        let mut words = arguments.pass(&mut passed)?;
        words.extend(["--info-fd".into(), passed.add(information_end)?]);
        // If this process died and took the only reader, bwrap would fail at its write and leave
        // its child waiting for ever.
        passed.add(information.try_clone()?)?;
        words.extend(["--userns-block-fd".into(), passed.add(waiting_end)?]);
        let mut image = OsString::from("/proc/self/fd/");
        image.push(passed.add(init::image()?)?);
        words.extend(["--".into(), image, passed.add(theirs)?]);
        io::Result::Ok((
            socket,
            words,
            passed,
            messages_end,
            Pipes { information, go_on, messages },
        ))
    };
    let (socket, words, passed, output, pipes) =
        prepare().map_err(|error| Error::setup("prepare bwrap's descriptors", error))?;
    let passed: Vec<_> = passed.iter().map(AsRawFd::as_raw_fd).collect();
    let init = Init::spawn_via_helper(bwrap.path(), &words, &passed, output.as_fd(), socket)?;
    Ok((init, pipes))
}

/// Reads `"child-pid": N` from the JSON that bwrap writes once it has made the namespaces.
fn first_pid(information: PipeReader) -> Result<i32, Error> {
    let mut text = Vec::new();
    // To its very end, or bwrap would write the rest to a closed pipe.
    let mut reader = BufReader::new(information.take(4096));
    let read = reader.read_until(b'}', &mut text).and_then(|_| reader.read_until(b'\n', &mut text));
    let text = read.map(|_| String::from_utf8_lossy(&text)).unwrap_or_default();
    let number = text.split_once("\"child-pid\":").and_then(|it| it.1.split([',', '\n']).next());
    let pid = number.and_then(|number| number.trim().parse().ok());
    pid.ok_or_else(|| Error::new(ErrorKind::Unavailable, "it made no namespaces"))
}

/// Says why bwrap, which has ended, did not start the init. Its words only decorate the error.
fn failure(bwrap: &Bwrap, messages: PipeReader, error: &Error) -> Error {
    if let Err(unfit) = bwrap.check_version() {
        return unfit;
    }
    let mut said = Vec::new();
    drop(messages.take(4096).read_to_end(&mut said));
    let said = String::from_utf8_lossy(&said);
    let cause = said.lines().next().map_or(error.to_string(), |line| {
        printable(line.trim_start_matches("bwrap: ").split(". ").next().unwrap_or(line))
    });
    let message = format!("{} cannot set the sandbox up: {cause}", printable(bwrap.path()));
    userns::with_remedy(Error::new(ErrorKind::Unavailable, message))
}
