//! Runs `kubectl` for one cluster and namespace, and turns its failures into typed errors.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use sandbox_policy::internal::{check_context, restricts_remote};
use sandbox_policy::printable;
use serde_json::{Value, json};

use crate::contract::transport;
use crate::resolve::controlling_places;
use crate::sys::thread;
use crate::{Error, ErrorKind, Job};

/// How long a call may take while a run starts. A login plugin may be waiting for a browser.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one may take once the run is over.
pub(super) const SHORT_CALL_TIMEOUT: Duration = Duration::from_secs(8);
pub(super) const MAX_OUTPUT: u64 = 16 << 20;
const LONGEST_MESSAGE: usize = 600;

/// What the backend needs, as `kubectl auth can-i` spells it. `kubernetes/role.yaml` grants these.
pub(super) const PERMISSIONS: [&str; 11] = [
    "create jobs",
    "get jobs",
    "list jobs",
    "patch jobs",
    "delete jobs",
    "get pods",
    "list pods",
    "watch pods",
    "create pods --subresource=exec",
    "get pods --subresource=exec",
    "list events",
];

#[derive(Clone)]
pub(super) struct Kubectl {
    program: PathBuf,
    /// The changes to this process's environment.
    variables: Vec<(OsString, Option<OsString>)>,
    context: Option<String>,
    namespace: Option<String>,
}

/// A call that is under way. Dropping it ends the process.
pub(super) struct Call<'a> {
    kubectl: &'a Kubectl,
    process: Process,
    outputs: [Receiver<Vec<u8>>; 2],
}

/// A child that is killed and reaped when it is dropped.
pub(super) struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

impl Kubectl {
    /// Finds the program, and fixes the context and the namespace, since the user may switch them
    /// during a run.
    pub fn find(job: &Job) -> Result<Self, Error> {
        let (policy, table) = (job.policy(), job.policy().kubernetes());
        table.context.iter().try_for_each(|context| check_context(policy, context))?;
        let program = transport::find_program(job, "kubectl".as_ref())?;
        let base = transport::command(job, &program);
        let variables = base.get_envs().map(|(name, value)| (name.into(), value.map(Into::into)));
        // The preferences file can change what a command does, such as making `delete` ask first.
        let own = [("KUBECONFIG", config_files(job)?), ("KUBERC", Some("off".into()))];
        let variables = variables.chain(own.map(|(name, value)| (name.into(), value))).collect();
        let (context, namespace) = (table.context.clone(), table.namespace.clone());
        let mut kubectl = Self { program, variables, context, namespace };
        if kubectl.context.is_some() && kubectl.namespace.is_some() {
            return Ok(kubectl);
        }
        let in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && kubectl.context.is_none()
            && !restricts_remote(policy);
        let config =
            match kubectl.json(&["config", "view", "--minify", "--output=json"], CALL_TIMEOUT) {
                Ok(config) => config,
                // With no context, `kubectl` in a pod uses that pod's service account.
                Err(_) if in_cluster => return Ok(kubectl),
                Err(error) => return Err(error),
            };
        let context = &config["contexts"][0];
        let name = context["name"].as_str().unwrap_or_default();
        check_context(policy, name)?;
        kubectl.context = Some(name.into());
        let namespace = context["context"]["namespace"].as_str().unwrap_or("default");
        kubectl.namespace.get_or_insert(namespace.into());
        Ok(kubectl)
    }

    /// Returns a command for `program`, with the environment that `kubectl` gets.
    pub fn command_for(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        crate::sys::session_leader::lead_new_session(command.current_dir("/"));
        command
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.command_for(&self.program);
        command.args(self.context.iter().map(|it| format!("--context={it}")));
        command.args(self.namespace.iter().map(|it| format!("--namespace={it}"))).args(words);
        command
    }

    pub fn begin(&self, words: &[&str], input: Vec<u8>) -> Result<Call<'_>, Error> {
        let mut process = Process(transport::spawn(self.command(words))?);
        let Child { stdin, stdout, stderr, .. } = &mut process.0;
        if let Some(mut stdin) = stdin.take().filter(|_| !input.is_empty()) {
            thread::spawn("sandbox-kubectl", move || stdin.write_all(&input)).map_err(no_thread)?;
        }
        let outputs = [collect(stdout.take())?, collect(stderr.take())?];
        Ok(Call { kubectl: self, process, outputs })
    }

    pub fn run(&self, words: &[&str], timeout: Duration) -> Result<Vec<u8>, Error> {
        self.begin(words, Vec::new())?.finish(timeout)
    }

    pub fn json(&self, words: &[&str], timeout: Duration) -> Result<Value, Error> {
        serde_json::from_slice(&self.run(words, timeout)?).map_err(|error| {
            Error::new(ErrorKind::Setup, format!("cannot read what kubectl printed: {error}"))
        })
    }

    /// An object whose name is taken gives an error of the kind `Conflict`.
    pub fn create(&self, object: &Value, flags: &[&str]) -> Result<(), Error> {
        // Validating here would download the cluster's whole schema.
        let words = [&["create", "--validate=false", "--filename=-"], flags].concat();
        self.begin(&words, object.to_string().into_bytes())?.finish(CALL_TIMEOUT).map(drop)
    }

    /// Sets how long after its start the cluster ends a Job. With `None` it never does.
    pub fn set_deadline(&self, job: &str, deadline: Option<Duration>) -> Result<Call<'_>, Error> {
        let patch = json!({ "spec": { "activeDeadlineSeconds": deadline.map(|it| it.as_secs()) } });
        self.begin(&["patch", "job", job, "--type=merge", &format!("--patch={patch}")], Vec::new())
    }

    /// Names an object in messages.
    pub fn qualified(&self, name: &str) -> String {
        printable(self.namespace.as_ref().map_or(name.into(), |it| format!("{it}/{name}")))
    }

    pub fn forbidden(&self, why: &str) -> Error {
        let namespace =
            self.namespace.as_ref().map(|it| format!(" in the namespace {}", printable(it)));
        let message = format!(
            "a permission is missing: {why}; have the role in kubernetes/role.yaml bound to you{}, or \
             name another namespace with --kube-namespace",
            namespace.unwrap_or_default()
        );
        Error::new(ErrorKind::Forbidden, message)
    }

    /// Returns the error for what a failed call wrote to its standard error.
    pub fn failure(&self, stderr: &[u8]) -> Error {
        let said = last_message(&String::from_utf8_lossy(stderr));
        let has = |words: &[&str]| words.iter().any(|it| said.contains(it));
        let (kind, remedy) = if has(&["cannot "]) && has(&["is forbidden: User"]) {
            return self.forbidden(&said);
        } else if has(&[
            "Unauthorized",
            "must be logged in",
            "provide credentials",
            "getting credentials",
        ]) {
            (ErrorKind::Forbidden, "; log in to the cluster again")
        } else if has(&["exceeded quota"]) {
            (ErrorKind::Unschedulable, "; wait for other runs to end, or have the quota raised")
        } else if has(&["denied the request", "denied request"]) {
            (ErrorKind::Forbidden, "; `explain` prints the manifest")
        } else if has(&["error dialing backend"]) {
            (ErrorKind::Disconnected, "; the pod's node does not answer, so run the command again")
        } else if has(&["AlreadyExists"]) {
            (ErrorKind::Conflict, "")
        } else if has(&["namespaces \""]) && has(&["not found"]) {
            (ErrorKind::Setup, "; create it, or name another with --kube-namespace")
        } else if has(&[
            "current-context",
            "context was not found",
            "cannot locate context",
            "context \"",
        ]) {
            (ErrorKind::Unavailable, "; set KUBECONFIG, or name a context with --kube-context")
        } else if has(&["Unable to connect", "connection to the server", "dial tcp"]) {
            (ErrorKind::Unavailable, "; check that `kubectl get pods` works")
        } else {
            (ErrorKind::Setup, "")
        };
        Error::new(kind, format!("kubectl failed: {said}{remedy}"))
    }
}

impl Call<'_> {
    /// Returns the standard output of a call that has succeeded.
    pub fn finish(mut self, timeout: Duration) -> Result<Vec<u8>, Error> {
        let [stdout, stderr] = &self.outputs;
        let stdout = stdout.recv_timeout(timeout).map_err(|_| no_answer(timeout))?;
        if self.process.0.wait().is_ok_and(|status| status.success()) {
            return Ok(stdout);
        }
        Err(self.kubectl.failure(&stderr.recv_timeout(SHORT_CALL_TIMEOUT).unwrap_or_default()))
    }
}

pub(super) fn no_answer(timeout: Duration) -> Error {
    let seconds = timeout.as_secs();
    let message = format!(
        "the cluster has not answered for {seconds} s; check that `kubectl get pods` works"
    );
    Error::new(ErrorKind::Unavailable, message)
}

pub(super) fn no_thread(error: io::Error) -> Error {
    Error::setup("start a thread for kubectl", error)
}

/// Reads a pipe to its end on another thread.
pub(super) fn collect(
    pipe: Option<impl Read + Send + 'static>,
) -> Result<Receiver<Vec<u8>>, Error> {
    let (sender, receiver) = mpsc::channel();
    let read = move || {
        let mut bytes = Vec::new();
        drop(pipe.map(|pipe| pipe.take(MAX_OUTPUT).read_to_end(&mut bytes)));
        drop(sender.send(bytes));
    };
    thread::spawn("sandbox-kubectl", read).map_err(no_thread).map(|_| receiver)
}

/// Makes a cluster's text fit for a message.
pub(super) fn shown(text: &str) -> String {
    printable(text.trim().trim_end_matches('.').chars().take(LONGEST_MESSAGE).collect::<String>())
}

/// Leaves out warnings, and the log lines, such as `E0102 15:04:05 ...`, that precede the real error.
fn last_message(stderr: &str) -> String {
    let is_log =
        |line: &str| line.get(1..5).is_some_and(|it| it.bytes().all(|it| it.is_ascii_digit()));
    let lines = stderr.lines().filter(|it| !is_log(it) && !it.starts_with("Warning:"));
    shown(&lines.map(str::trim).collect::<Vec<_>>().join(" "))
}

/// Returns `KUBECONFIG` with absolute paths. A config file can name a program for `kubectl` to run, so
/// one that a command could have written is refused.
fn config_files(job: &Job) -> Result<Option<OsString>, Error> {
    let listed = std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty());
    let files: Vec<_> = match &listed {
        Some(list) => {
            std::env::split_paths(list).filter_map(|it| std::path::absolute(it).ok()).collect()
        }
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let is_planted = |file: &&PathBuf| {
        file.exists() && controlling_places(file).1.iter().any(|place| job.is_untrusted(place))
    };
    if let Some(file) = files.iter().find(is_planted) {
        let message = format!(
            "a sandboxed command could have written {}, which can make kubectl run any program; move \
             it out of the workspaces, and name it in KUBECONFIG",
            printable(file)
        );
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(listed.and_then(|_| std::env::join_paths(files).ok()))
}
