//! The `bubblewrap` backend. The system's `bwrap` creates the namespaces and mounts, and runs the
//! init as PID 1.

mod arguments;
mod finish;
mod late_mounts;
mod program;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use sandbox_policy::printable;

use super::Driver;
use crate::linux::identity::Identity;
use crate::linux::init::{Image, Init, Script};
use crate::linux::mounts::GitConfigSymlinks;
use crate::linux::namespaced::{self, NamespaceMaker, Namespaced, has_own_network};
use crate::linux::userns;
use crate::resolve::mount_plan::MountPlan;
use crate::{Error, ErrorKind, Job};
use arguments::{Arguments, Descriptors};
use late_mounts::LateMounts;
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
        let (early, late) =
            LateMounts::split(job, plan).unwrap_or((plan.clone(), LateMounts::default()));
        steps.extend(arguments(&bwrap, job, &early)?.lines());
        steps.extend(finish::script(&early, &late, identity).into_steps());
        Ok(steps)
    }

    fn start(&self, job: &Job, plan: &MountPlan, identity: &Identity) -> Result<Init, Error> {
        let bwrap = Bwrap::find(job)?;
        if let Some((early, late)) = LateMounts::split(job, plan) {
            let began = SystemTime::now();
            match start(&bwrap, job, &early, &late, identity) {
                Err(error) if plan.host_changed_under(&error, began) => return Err(error),
                // An AppArmor profile can leave the init no capability, and bwrap then mounts all.
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                started => return started,
            }
        }
        start(&bwrap, job, plan, &LateMounts::default(), identity)
    }

    fn before_fork(
        script: &mut Script,
        _: &Job,
        _: &MountPlan,
        identity: &Identity,
        symlinks: Option<&GitConfigSymlinks<'_>>,
    ) {
        symlinks.into_iter().for_each(|it| it.add_if_permitted(script, identity.run_as()));
        crate::linux::confine::empty_bounding_set(script);
    }

    fn explain(error: Error) -> Error {
        if error.kind() != ErrorKind::Unavailable {
            return error;
        }
        let remedy = "this step takes a capability inside the sandbox, which an AppArmor profile for \
                    bwrap can withhold; the `namespaces` backend does not go through bwrap";
        Error::new(error.kind(), format!("{error}; {remedy}"))
    }
}

fn start(
    bwrap: &Bwrap,
    job: &Job,
    plan: &MountPlan,
    late: &LateMounts,
    identity: &Identity,
) -> Result<Init, Error> {
    let (mut init, pipes) = spawn(bwrap, job, &arguments(bwrap, job, plan)?)?;
    let Pipes { info, userns_block, stderr } = pipes;
    let mapped = read_child_pid(info).and_then(|pid| {
        init.set_pid(pid);
        match job.stage.overlay() {
            Some(overlay) => overlay.write_process_files(pid, &identity.maps()?),
            None => identity.map_all_from_outside(&init),
        }
    });
    drop(userns_block);
    // Only a running init can reply, so any earlier failure comes from bwrap's set-up.
    if let Err(error) = mapped.and_then(|()| init.run(Script::new())) {
        drop(init);
        return Err(failure(bwrap, stderr, &error));
    }
    init.run(finish::script(plan, late, identity)).map_err(Bubblewrap::explain)?;
    finish::check_mounts(&init, job, plan)?;
    Ok(init)
}

fn arguments(bwrap: &Bwrap, job: &Job, plan: &MountPlan) -> Result<Arguments, Error> {
    // The memory limit counts these directories anyway. A tmpfs size also makes an oversized write
    // fail.
    let size = job.policy().memory().filter(|_| bwrap.supports_size());
    Arguments::new(plan, has_own_network(job), size)
}

struct Pipes {
    /// The `--info-fd` pipe, on which bwrap reports the init's PID.
    info: PipeReader,
    /// The `--userns-block-fd` socket. bwrap sets nothing up until this is closed.
    userns_block: UnixStream,
    /// bwrap's standard error, which is separate from the command's.
    stderr: PipeReader,
}

fn spawn(bwrap: &Bwrap, job: &Job, arguments: &Arguments) -> Result<(Init, Pipes), Error> {
    let prepare = || {
        let mut passed = Descriptors::default();
        let (socket, init_end) = UnixStream::pair()?;
        let (info, info_end) = io::pipe()?;
        let (userns_block, userns_block_end) = UnixStream::pair()?;
        let (stderr, stderr_end) = io::pipe()?;
        let mut argv = arguments.write_to_memfd(&mut passed)?;
        argv.extend(["--info-fd".into(), passed.add(info_end)?]);
        // If this process died and took the only reader, bwrap would fail at its write and leave
        // its child waiting for ever.
        passed.add(info.try_clone()?)?;
        argv.extend(["--userns-block-fd".into(), passed.add(userns_block_end)?]);
        let mut image = OsString::from("/proc/self/fd/");
        let init_end = passed.add_raw(init_end)?;
        let Image { file, preamble } = Image::new(init_end)?;
        image.push(passed.add(file)?);
        argv.extend(["--".into(), image, init_end.to_string().into()]);
        io::Result::Ok((
            (socket, preamble),
            argv,
            passed,
            stderr_end,
            Pipes { info, userns_block, stderr },
        ))
    };
    let (socket, argv, passed, output, pipes) =
        prepare().map_err(|error| Error::setup("prepare bwrap's descriptors", error))?;
    let passed: Vec<_> = passed.iter().map(AsRawFd::as_raw_fd).collect();
    // bwrap takes its sources by path, so it starts where an overlay lies over the workspace.
    let enter = job.stage.overlay().map(|it| it.pidfd()).transpose()?;
    let init =
        Init::spawn_via_helper(bwrap.path(), &argv, &passed, (output.as_fd(), enter), socket)?;
    Ok((init, pipes))
}

/// Reads `"child-pid": N` from the JSON that bwrap writes once it has made the namespaces.
fn read_child_pid(info: PipeReader) -> Result<i32, Error> {
    let mut text = Vec::new();
    // The whole object is read, or bwrap would write the rest to a closed pipe.
    let mut reader = BufReader::new(info.take(4096));
    let read = reader.read_until(b'}', &mut text).and_then(|_| reader.read_until(b'\n', &mut text));
    let text = read.map(|_| String::from_utf8_lossy(&text)).unwrap_or_default();
    let number = text.split_once("\"child-pid\":").and_then(|it| it.1.split([',', '\n']).next());
    let pid = number.and_then(|number| number.trim().parse().ok());
    pid.ok_or_else(|| Error::new(ErrorKind::Unavailable, "it made no namespaces"))
}

/// Explains why bwrap exited without starting the init. Its standard error only adds detail to the
/// message.
fn failure(bwrap: &Bwrap, stderr: PipeReader, error: &Error) -> Error {
    if let Err(version_error) = bwrap.check_version() {
        return version_error;
    }
    let mut output = Vec::new();
    drop(stderr.take(4096).read_to_end(&mut output));
    let output = String::from_utf8_lossy(&output);
    let cause = output.lines().next().map_or(error.to_string(), |line| {
        printable(line.trim_start_matches("bwrap: ").split(". ").next().unwrap_or(line))
    });
    let message = format!("{} cannot set the sandbox up: {cause}", printable(bwrap.path()));
    userns::with_remedy(Error::new(ErrorKind::Unavailable, message))
}
