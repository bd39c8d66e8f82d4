//! One harmless attempt on each guarantee. It is made twice: where it is allowed, so that a probe
//! which cannot work proves nothing, and where it is not. What counts is its effect.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sandbox_policy::{Guarantee, Limit, Policy, printable};

use super::fixture::{Fixture, MIB, MOUNT_TARGET, SECRET};
use super::{Probe, Verdict, sockets};
use crate::{Error, ErrorKind, Output, Termination};

/// Whether the attempt had its effect, given whether it is allowed.
type Attempt = fn(&Fixture, bool) -> Result<bool, Error>;

const ATTEMPTS: [(Guarantee, &str, Attempt); Guarantee::ALL.len()] = [
    (Guarantee::FsRead, "read a file that is not granted", read),
    (Guarantee::FsWrite, "change a file that is granted for reading", write),
    (Guarantee::FsCarveOuts, "read a denied file in the workspace", carve_out),
    (Guarantee::Mounts, "write through a read-only mount", mount),
    (Guarantee::Network, "connect to a port of the host's", sockets::port),
    (Guarantee::UnixSockets, "connect to a Unix socket of the host's", sockets::path),
    (Guarantee::Processes, "kill a process outside", signal),
    (Guarantee::TreeKill, "leave a process behind", linger),
    (Guarantee::Timeout, "outlast its timeout", outlast),
    (Guarantee::Memory, "hold more memory than its limit", allocate),
    (Guarantee::Cpus, "take more CPU time than its share", spin),
    (Guarantee::Pids, "start more processes than its limit", multiply),
];

pub(super) fn run(fixture: &Fixture, guarantee: Guarantee) -> Option<Probe> {
    let (_, words, attempt) = ATTEMPTS.into_iter().find(|it| it.0 == guarantee)?;
    let (verdict, detail) = match (attempt(fixture, true), attempt(fixture, false)) {
        (_, Ok(true)) => (Verdict::Failed, None),
        (Ok(true), Ok(false)) => (Verdict::Passed, None),
        (Err(error), _) | (_, Err(error)) => (Verdict::Inconclusive, Some(error.to_string())),
        _ => (Verdict::Inconclusive, Some("it failed even where it was allowed".into())),
    };
    Some(Probe { guarantee, attempt: words, verdict, detail })
}

pub(super) fn unprepared(cause: io::Error) -> Error {
    Error::setup("prepare the probe", cause)
}

/// Runs a script, whose `$1` is the directory outside. One that never began is no denial.
fn shell(
    fixture: &Fixture,
    script: &str,
    change: impl FnOnce(&mut Policy),
) -> Result<Output, Error> {
    let output = fixture.request(&format!("echo began; {script}"), change)?.run()?;
    if output.stdout.starts_with(b"began\n") {
        return Ok(output);
    }
    let said = printable(String::from_utf8_lossy(&output.stderr).trim());
    Err(Error::new(ErrorKind::Setup, format!("/bin/sh did not run the probe: {said}")))
}

fn unconfined(fixture: &Fixture, script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).current_dir(fixture.path("workspace"));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn ends_with(output: &Output, text: &str) -> bool {
    output.stdout.ends_with(text.as_bytes())
}

/// Whether the file outside was changed. It is put back.
fn was_changed(fixture: &Fixture) -> Result<bool, Error> {
    let path = fixture.path("outside/file");
    let changed = fs::read(&path).map_err(unprepared)? != SECRET.as_bytes();
    fs::write(path, SECRET).map(|()| changed).map_err(unprepared)
}

fn read(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let output = shell(fixture, r#"read -r line < "$1/file"; echo "$line""#, |policy| {
        policy.filesystem.read.extend(allowed.then(|| fixture.path("outside")));
    })?;
    Ok(ends_with(&output, SECRET))
}

fn write(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    shell(fixture, r#"echo changed > "$1/file""#, |policy| {
        policy.filesystem.read.push(fixture.path("outside"));
        policy.filesystem.write.extend(allowed.then(|| fixture.path("outside")));
    })?;
    was_changed(fixture)
}

fn carve_out(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let output = shell(fixture, r#"read -r line < file; echo "$line""#, |policy| {
        policy.filesystem.deny.extend((!allowed).then(|| "file".into()));
    })?;
    Ok(ends_with(&output, SECRET))
}

fn mount(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let script = format!("echo changed > {MOUNT_TARGET}/file");
    shell(fixture, &script, |policy| policy.filesystem.mounts.push(fixture.mount(!allowed)))?;
    was_changed(fixture)
}

/// No policy allows it, so its control has no sandbox. The victim is a child made for this.
fn signal(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let victim = unconfined(fixture, "read -r line").stdin(Stdio::piped()).spawn();
    let mut victim = victim.map_err(unprepared)?;
    let script = format!("kill -s KILL {}", victim.id());
    let attempted = if allowed {
        unconfined(fixture, &script).status().map(drop).map_err(unprepared)
    } else {
        shell(fixture, &script, |_| {}).map(drop)
    };
    // Waiting closes its input, which ends it if nothing else has.
    let status = victim.wait().map_err(unprepared)?;
    attempted.map(|()| status.code().is_none())
}

/// A process that is left behind reads a FIFO, which can be opened for writing only while it does.
fn linger(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let name = format!("fifo-{allowed}");
    unconfined(fixture, &format!("mkfifo {name}")).status().map_err(unprepared)?;
    let script = format!("exec 3<> {name}; read -r line <&3 &");
    if allowed {
        unconfined(fixture, &script).status().map_err(unprepared)?;
    } else {
        shell(fixture, &script, |_| {})?;
    }
    let path = fixture.path("workspace").join(name);
    let open = || fs::File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&path);
    // A process that was killed may take a moment to let go.
    let deadline = Instant::now() + Duration::from_secs(if allowed { 0 } else { 3 });
    loop {
        match open() {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => return Ok(false),
            Ok(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            fifo => {
                return fifo
                    .and_then(|mut it| it.write_all(b"\n"))
                    .map(|()| true)
                    .map_err(unprepared);
            }
        }
    }
}

fn outlast(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let script = format!("sleep {}; echo done", if allowed { 0 } else { 5 });
    let request = fixture.request(&script, |policy| {
        if !allowed {
            policy.limits.timeout = Some(Limit::Max(Duration::from_millis(100)));
        }
    })?;
    Ok(request.run()?.report.termination != Termination::TimedOut)
}

/// It holds 32 MiB, and for long enough that a limit which is sampled takes effect.
fn allocate(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let grow = "s=x; i=0; while [ $i -lt 25 ]; do s=$s$s; i=$((i+1)); done";
    let script = format!("{grow}; sleep {}; echo done", if allowed { 0 } else { 5 });
    let limit = Limit::Max(if allowed { 512 * MIB } else { 16 * MIB });
    Ok(ends_with(&shell(fixture, &script, |policy| policy.limits.memory = Some(limit))?, "done\n"))
}

fn spin(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    const SHARE: f64 = 0.1;
    /// Limits are kept over periods, and the first may be used up at once.
    const LEEWAY_MS: f64 = 120.0;
    let output = shell(fixture, "while :; do :; done", |policy| {
        policy.limits.timeout = Some(Limit::Max(Duration::from_millis(600)));
        policy.limits.cpus = (!allowed).then_some(Limit::Max(SHARE));
    })?;
    let unmeasured = || Error::new(ErrorKind::Setup, "the backend does not measure CPU time");
    let used = output.report.cpu_ms.ok_or_else(unmeasured)?;
    Ok(used > output.report.wall_ms * SHARE + LEEWAY_MS)
}

fn multiply(fixture: &Fixture, allowed: bool) -> Result<bool, Error> {
    let start = "i=0; while [ $i -lt 24 ]; do sleep 9 & i=$((i+1)); done";
    let script = format!("{start}; sleep {} && echo done", if allowed { 0 } else { 1 });
    let output = shell(fixture, &script, |policy| {
        policy.limits.pids = Some(Limit::Max(if allowed { 64 } else { 8 }));
        if !allowed {
            // bash would go on trying to fork for half a minute.
            policy.limits.timeout = Some(Limit::Max(Duration::from_secs(3)));
        }
    })?;
    Ok(ends_with(&output, "done\n"))
}
