//! Starts `sandbox-runner serve` in a running pod. `connect.sh` is the other side of this exchange.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdin, ChildStdout};
use std::sync::mpsc;

use sandbox_policy::printable;

use super::guarantees::Inside;
use super::kubectl::{self, Kubectl, Process, SHORT_CALL_TIMEOUT};
use super::manifest::{CONNECT_TIMEOUT, CONTAINER, PRIVATE, compact};
use super::runner::{self, Runner};
use crate::contract::transport;
use crate::sys::thread;
use crate::{Error, ErrorKind};

const LONGEST_LINE: u64 = 1024;
/// Prints `oom_kill N`, under either version of cgroups.
const COUNT_OOM_KILLS: &str = "grep -hs '^oom_kill ' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control || :";

/// What a pod has said of itself.
#[derive(Clone)]
pub(super) struct Greeting {
    pub pod: String,
    pub inside: Inside,
    pub oom_kills: u64,
}

pub(super) struct Connector<'a> {
    pub kubectl: &'a Kubectl,
    pub runner: runner::Found,
    /// Whether the pod may have a kernel on which the runner cannot confine.
    pub has_runtime: bool,
}

/// Why there is no connection.
pub(super) enum Failure {
    /// The pod has not answered, and may not exist.
    NoPod(Error),
    /// The pod exists, but its node has not answered.
    NoNode(Error),
    Other(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::NoPod(error) | Failure::NoNode(error) | Failure::Other(error)) = failure;
        error
    }
}

impl Connector<'_> {
    /// `target` is a pod's name, or `job/NAME`.
    pub fn connect(&self, target: &str) -> Result<(Child, Greeting), Failure> {
        let (script, container) =
            (compact(include_str!("connect.sh")), format!("--container={CONTAINER}"));
        let check = if self.has_runtime { "check" } else { "" };
        let exec = ["exec", "--stdin", "--pod-running-timeout=1ms", &container, target, "--"];
        let shell = ["sh", "-c", &script, "sandbox-connect", PRIVATE, check, COUNT_OOM_KILLS];
        let command = self.kubectl.command(&[&exec[..], &shell].concat());
        let mut child = transport::spawn(command).map_err(Failure::Other)?;

        let (pipes, runner) = (child.stdin.take().zip(child.stdout.take()), self.runner.clone());
        let (sender, receiver) = mpsc::channel();
        let spawned = thread::spawn("sandbox-kubectl", move || {
            let (mut stdin, mut stdout) = pipes?;
            let greeting = greet(&mut stdin, &mut stdout, &runner);
            sender.send(greeting.map(|it| (it, stdin, stdout))).ok()
        });
        let error = match spawned.map(|_| receiver.recv_timeout(CONNECT_TIMEOUT)) {
            Ok(Ok(Ok((greeting, stdin, stdout)))) => {
                (child.stdin, child.stdout) = (Some(stdin), Some(stdout));
                return Ok((child, greeting));
            }
            Ok(Ok(Err(error))) => error.downcast::<Error>().ok(),
            Ok(Err(_)) => Some(kubectl::no_answer(CONNECT_TIMEOUT)),
            Err(error) => Some(kubectl::no_thread(error)),
        };
        let mut process = Process(child);
        if let Some(error) = error {
            return Err(Failure::Other(error));
        }
        let stderr = kubectl::collect(process.0.stderr.take()).map_err(Failure::Other)?;
        let error =
            self.kubectl.failure(&stderr.recv_timeout(SHORT_CALL_TIMEOUT).unwrap_or_default());
        Err(match error.kind() {
            ErrorKind::Setup if error.to_string().contains("exit code 127") => {
                Failure::Other(Error::new(
                    ErrorKind::Setup,
                    format!("{error}; the image needs `sh` and the basic tools"),
                ))
            }
            ErrorKind::Setup => Failure::NoPod(error),
            ErrorKind::Disconnected => Failure::NoNode(error),
            _ => Failure::Other(error),
        })
    }
}

/// An error that wraps one of this crate's is final. After any other, `kubectl` says what went wrong.
fn greet(
    stdin: &mut ChildStdin,
    stdout: &mut ChildStdout,
    found: &runner::Found,
) -> io::Result<Greeting> {
    let hello = read_line(stdout)?;
    let ["pod", pod, machine, ref version @ ..] = hello.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return Err(unexpected(&hello));
    };
    let is_name = |it: u8| it.is_ascii_alphanumeric() || it == b'-';
    if !pod.starts_with("sandbox-") || !pod.bytes().all(is_name) {
        return Err(unexpected(&hello));
    }
    let local = found.as_deref().ok();
    let in_image = version.last().filter(|_| local.is_none_or(|it| !it.is_chosen));
    let copied = match (in_image, local.filter(|it| it.machine == machine)) {
        (Some(&env!("CARGO_PKG_VERSION")), _) | (Some(_), None) => None,
        (_, Some(local)) => Some(local),
        (None, None) => return Err(io::Error::other(runner::missing(found, machine))),
    };
    let choice = copied.map_or("image\n".into(), |it| format!("{} {}\n", it.name, it.size));
    stdin.write_all(choice.as_bytes())?;
    let mut line = read_line(stdout)?;
    if let Some(runner) = copied.filter(|_| line == "send") {
        send(runner, stdin)?;
        line = read_line(stdout)?;
        if line == "broken" {
            let message = format!(
                "{} does not run in the image; name a static build with --kube-runner",
                printable(&runner.path)
            );
            return Err(io::Error::other(Error::new(ErrorKind::Unavailable, message)));
        }
    }
    let inside = match line.split(' ').take(2).collect::<Vec<_>>()[..] {
        ["ready", "yes"] => Inside::Confined,
        ["ready", "no"] => Inside::Unconfined,
        _ => return Err(unexpected(&line)),
    };
    Ok(Greeting { pod: pod.into(), inside, oom_kills: last_number(&line).unwrap_or(0) })
}

fn send(runner: &Runner, to: &mut ChildStdin) -> io::Result<()> {
    let mut bytes = vec![0; runner.size as usize];
    let read = runner.file.read_exact_at(&mut bytes, 0);
    read.map_err(|it| {
        io::Error::other(Error::setup(format!("read {}", printable(&runner.path)), it))
    })?;
    to.write_all(&bytes)
}

/// Reads no further than the line's end, since the rest belongs to the protocol.
#[allow(clippy::unbuffered_bytes, reason = "a buffer would read too far")]
fn read_line(stdout: &mut ChildStdout) -> io::Result<String> {
    let mut line = Vec::new();
    for byte in stdout.take(LONGEST_LINE).bytes() {
        match byte? {
            b'\n' => return Ok(String::from_utf8_lossy(&line).into()),
            byte => line.push(byte),
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

fn unexpected(line: &str) -> io::Error {
    let message =
        format!("the pod's shell said `{}`; the image needs a plain `sh`", kubectl::shown(line));
    io::Error::other(Error::new(ErrorKind::Setup, message))
}

/// Asks a pod how many of its processes the kernel has killed for lack of memory.
pub(super) fn oom_kills(kubectl: &Kubectl, pod: &str) -> Option<u64> {
    let words =
        ["exec", &format!("--container={CONTAINER}"), pod, "--", "sh", "-c", COUNT_OOM_KILLS];
    last_number(&String::from_utf8_lossy(&kubectl.run(&words, SHORT_CALL_TIMEOUT).ok()?))
}

fn last_number(text: &str) -> Option<u64> {
    text.split_whitespace().next_back()?.parse().ok()
}
