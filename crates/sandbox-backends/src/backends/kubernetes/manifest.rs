//! The manifest of a pod, and of the Job that owns it.
//!
//! A pod cannot remove itself without a token. A finished Job is removed by the cluster, with its pod,
//! so nothing stays when a caller is gone for good.

use std::time::Duration;

use sandbox_policy::internal::LABEL_PREFIX;
use sandbox_policy::{Effective, Limit, Pull};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::Error;
use crate::contract::image_name;
use crate::resolve::pool::POOL_VARIABLE;

pub(super) const CONTAINER: &str = "sandbox";
/// The volume that holds the runner's home and its state directory.
pub(super) const VOLUME: &str = "/.sandbox";
/// This is in the state directory, which every confined command is denied.
pub(super) const PRIVATE: &str = "/.sandbox/state/sandbox-runner/pod";
/// `nobody`, whom nearly every image knows.
const USER: u32 = 65534;

const DEFAULT_SCHEDULE_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a scheduled pod may take to pull its image and start.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(900);
/// How long a running pod waits for its first connection, which includes the copy of the runner.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an ended pod stays, so that its caller can ask why it ended.
const SECONDS_AFTER_END: u32 = 10;

pub(super) struct Manifest {
    pub schedule_timeout: Option<Duration>,
    /// Tells the Jobs that are made from this manifest from earlier ones of the same names.
    pub instance: String,
    /// The Job's name, or the start of the names of a pool's.
    pub stem: String,
    pool: Option<String>,
    labels: Map<String, Value>,
    pod: Value,
}

impl Manifest {
    pub fn new(policy: &Effective) -> Result<Self, Error> {
        let table = policy.kubernetes();
        let instance = format!("{:016x}", crate::sys::random());
        let pool = table.pool_name().map(String::from);
        let mut labels: Map<_, _> =
            table.labels.iter().map(|(key, it)| (key.clone(), json!(it))).collect();
        labels.entry("app.kubernetes.io/managed-by").or_insert(json!("sandbox-runner"));
        let pod = pod(policy)?;
        let stem = match &pool {
            // Only runs that want the same pod share one. A pod has one loopback, so they must also
            // be allowed the same hosts.
            Some(name) => {
                let digest = Sha256::digest(json!([pod, labels, policy.hosts()]).to_string());
                let digest: String = digest[..4].iter().map(|it| format!("{it:02x}")).collect();
                format!("sandbox-{name}-{digest}")
            }
            None => format!("sandbox-{instance}"),
        };
        let schedule_timeout =
            table.schedule_timeout.map_or(Some(DEFAULT_SCHEDULE_TIMEOUT), Limit::get);
        Ok(Self { schedule_timeout, instance, stem, pool, labels, pod })
    }

    pub fn name(&self, index: u32) -> String {
        if self.pool.is_some() { format!("{}-{index}", self.stem) } else { self.stem.clone() }
    }

    /// A Job that ends by itself unless its deadline is moved or lifted, which is done once its pod runs.
    pub fn job(&self, index: u32) -> Value {
        let mut job = self.job_without_deadline(index);
        if let Some(timeout) = self.schedule_timeout {
            let deadline = timeout + START_TIMEOUT + CONNECT_TIMEOUT;
            job["spec"]["activeDeadlineSeconds"] = json!(deadline.as_secs());
        }
        job
    }

    pub fn job_without_deadline(&self, index: u32) -> Value {
        let (name, mut labels) = (self.name(index), self.labels.clone());
        let own = [
            ("job", Some(&name)),
            ("instance", Some(&self.instance)),
            ("pool", self.pool.as_ref()),
        ];
        labels.extend(own.into_iter().filter_map(|(key, value)| Some((label(key), json!(value?)))));
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": { "name": name, "labels": labels },
            "spec": {
                "backoffLimit": 0,
                "ttlSecondsAfterFinished": SECONDS_AFTER_END,
                "template": { "metadata": { "labels": labels }, "spec": self.pod },
            },
        })
    }
}

/// Returns the key of one of the backend's own labels.
pub(super) fn label(name: &str) -> String {
    format!("{LABEL_PREFIX}{name}")
}

/// Returns the flag of `kubectl` that selects one Job, and its pod.
pub(super) fn selector(name: &str, instance: &str) -> String {
    format!("--selector={}={name},{}={instance}", label("job"), label("instance"))
}

/// Removes the comments and the indentation of a script.
pub(super) fn compact(script: &str) -> String {
    let lines = script.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    lines.collect::<Vec<_>>().join("\n")
}

fn pod(policy: &Effective) -> Result<Value, Error> {
    let table = policy.kubernetes();
    let mut nodes = table.node_selector.clone();
    nodes.insert("kubernetes.io/os".into(), "linux".into());
    let mut pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": { "type": "RuntimeDefault" },
        },
        "nodeSelector": nodes,
        "containers": [container(policy)?],
        "volumes": [{ "name": "sandbox", "emptyDir": {} }, { "name": "tmp", "emptyDir": {} }],
    });
    if let Some(runtime) = policy.runtime() {
        pod["runtimeClassName"] = json!(runtime);
    }
    if !table.tolerations.is_empty() {
        pod["tolerations"] = json!(table.tolerations);
    }
    if !table.image_pull_secrets.is_empty() {
        pod["imagePullSecrets"] =
            table.image_pull_secrets.iter().map(|it| json!({ "name": it })).collect();
    }
    Ok(pod)
}

fn container(policy: &Effective) -> Result<Value, Error> {
    let image = image_name(policy)?;
    let table = policy.kubernetes();
    let idle = match table.pool_name() {
        Some(_) => table.idle_timeout.map_or(Some(DEFAULT_IDLE_TIMEOUT), Limit::get),
        None => Some(Duration::ZERO),
    };
    let seconds =
        |time: Option<Duration>| time.map_or("-1".into(), |it| it.as_secs_f64().ceil().to_string());
    let (first, later) = (seconds(idle.map(|it| it.max(CONNECT_TIMEOUT))), seconds(idle));
    let memory = policy.memory().map(|bytes| ("memory".into(), json!(memory_quantity(bytes))));
    let cpus = policy.cpus().map(|cpus| ("cpu".into(), json!(cpu_quantity(cpus))));
    let limits: Map<_, _> = memory.into_iter().chain(cpus).collect();
    let script = compact(include_str!("pod.sh"));
    let mut variables = vec![
        json!({ "name": "SANDBOX_POD", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }),
        json!({ "name": "HOME", "value": format!("{VOLUME}/home") }),
        json!({ "name": "XDG_STATE_HOME", "value": format!("{VOLUME}/state") }),
    ];
    variables.extend(table.pool_name().map(|it| json!({ "name": POOL_VARIABLE, "value": it })));
    Ok(json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": if policy.pull() == Pull::Never { "Never" } else { "IfNotPresent" },
        "command": ["sh", "-c", script, "sandbox-pod", PRIVATE, first, later],
        "workingDir": "/",
        "env": variables,
        "resources": { "limits": limits, "requests": limits },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": policy.read_only_rootfs(),
        },
        "volumeMounts": [
            { "name": "sandbox", "mountPath": VOLUME },
            { "name": "tmp", "mountPath": "/tmp" },
        ],
    }))
}

fn memory_quantity(bytes: u64) -> String {
    let units = [("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    let (unit, size) = units.into_iter().find(|it| bytes.is_multiple_of(it.1)).unwrap_or(("", 1));
    format!("{}{unit}", bytes / size)
}

fn cpu_quantity(cpus: f64) -> String {
    if cpus.fract() == 0.0 { cpus.to_string() } else { format!("{}m", (cpus * 1000.0).round()) }
}
