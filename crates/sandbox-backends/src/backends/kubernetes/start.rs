//! Waits until a Job's pod runs, or until it is clear why it will not.

use std::io::{BufReader, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::kubectl::{self, CALL_TIMEOUT, Kubectl, MAX_OUTPUT, Process, SHORT_CALL_TIMEOUT};
use super::manifest::{self, Manifest, START_TIMEOUT};
use super::status::{self, Progress};
use crate::contract::transport;
use crate::sys::thread;
use crate::{Error, ErrorKind, Observer};

/// Events are listed after this much silence, which a usual start does not reach.
const EVENT_INTERVAL: Duration = Duration::from_secs(3);
/// The user is told of a wait that is this long.
const LONG_WAIT: Duration = Duration::from_secs(8);

/// The changes to the pods that a selector matches.
pub(super) struct Watch {
    pods: Receiver<Value>,
    stderr: Receiver<Vec<u8>>,
    _process: Process,
}

impl Watch {
    pub fn new(kubectl: &Kubectl, selector: &str) -> Result<Self, Error> {
        let command = kubectl.command(&["get", "pods", selector, "--watch", "--output=json"]);
        let mut process = Process(transport::spawn(command)?);
        let (stdout, (sender, pods)) = (process.0.stdout.take(), mpsc::channel());
        let read = move || {
            let reader = BufReader::new(stdout?.take(MAX_OUTPUT));
            let pods =
                serde_json::Deserializer::from_reader(reader).into_iter().map_while(Result::ok);
            pods.map(|pod| sender.send(pod)).try_for_each(Result::ok)
        };
        thread::spawn("sandbox-kubectl", read).map_err(kubectl::no_thread)?;
        Ok(Self { pods, stderr: kubectl::collect(process.0.stderr.take())?, _process: process })
    }

    /// Returns `None` at the timeout. An error means that the watch has ended, and holds what `kubectl`
    /// said.
    pub fn next(&self, timeout: Duration) -> Result<Option<Value>, Vec<u8>> {
        match self.pods.recv_timeout(timeout) {
            Ok(pod) => Ok(Some(pod)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(_) => Err(self.stderr.recv_timeout(SHORT_CALL_TIMEOUT).unwrap_or_default()),
        }
    }
}

/// Returns the name of the pod of the Job that has this name and instance.
pub(super) fn wait_for_pod(
    kubectl: &Kubectl,
    manifest: &Manifest,
    job: &str,
    instance: &str,
    observer: &Observer,
) -> Result<String, Error> {
    let selector = manifest::selector(job, instance);
    let mut watch = Watch::new(kubectl, &selector)?;
    let (mut pod, mut progress) = (None::<String>, Progress::Unscheduled(None));
    let (began, mut since, mut has_told) = (Instant::now(), Instant::now(), false);
    loop {
        let news = match watch.next(EVENT_INTERVAL) {
            Ok(Some(found)) => {
                pod = found["metadata"]["name"].as_str().map(Into::into);
                Some(status::progress(&found))
            }
            Ok(None) => obstacle(kubectl, pod.as_deref().unwrap_or(job)),
            // A server or a proxy may close a watch at any time.
            Err(stderr) if stderr.is_empty() && pod.is_some() => {
                std::thread::sleep(Duration::from_secs(1));
                watch = Watch::new(kubectl, &selector)?;
                None
            }
            Err(stderr) => return Err(kubectl.failure(&stderr)),
        };
        if news == Some(Progress::Starting) && progress != Progress::Starting {
            since = Instant::now();
        }
        progress = news.unwrap_or(progress);
        // A busy cluster gets more time to come to the pod than to refuse it.
        let is_late =
            |least| manifest.schedule_timeout.is_some_and(|it| since.elapsed() > it.max(least));
        let waiting_for = match &progress {
            Progress::Running => return Ok(pod.unwrap_or_default()),
            Progress::Failed(error) => return Err(error.clone()),
            Progress::Unscheduled(why)
                if is_late(if why.is_some() { Duration::ZERO } else { CALL_TIMEOUT }) =>
            {
                return Err(status::unschedulable(why.as_deref()));
            }
            Progress::Unscheduled(why) => why.as_deref().unwrap_or("it has no node yet"),
            Progress::Starting if since.elapsed() > START_TIMEOUT => return Err(too_slow()),
            Progress::Starting => "its node is pulling or starting the image",
        };
        if began.elapsed() > LONG_WAIT && !std::mem::replace(&mut has_told, true) {
            let name = kubectl.qualified(pod.as_deref().unwrap_or(job));
            observer.tell_user(&format!("waiting for the pod {name}: {waiting_for}"));
        }
    }
}

fn obstacle(kubectl: &Kubectl, object: &str) -> Option<Progress> {
    let selector = format!("--field-selector=type=Warning,involvedObject.name={object}");
    status::obstacle(
        &kubectl.json(&["get", "events", &selector, "--output=json"], SHORT_CALL_TIMEOUT).ok()?,
    )
}

fn too_slow() -> Error {
    let minutes = START_TIMEOUT.as_secs() / 60;
    let message = format!(
        "the pod has not started in {minutes} minutes; `kubectl get events` says what holds it up"
    );
    Error::new(ErrorKind::Setup, message)
}
