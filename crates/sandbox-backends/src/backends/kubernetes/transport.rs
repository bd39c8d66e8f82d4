//! Carries a run or a session to a pod, and says what has become of a pod that is lost.

use std::path::Path;
use std::process::Child;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sandbox_policy::{Effective, Guarantee, HostRule, Limit, Policy};

use super::cleanup::Cleanup;
use super::connect::{self, Connector, Greeting};
use super::guarantees::{self, ImageRules, Inside};
use super::kubectl::{Kubectl, SHORT_CALL_TIMEOUT};
use super::lease::Lease;
use super::manifest::{self, Manifest};
use super::runner::Runner;
use super::start::{self, Watch};
use super::{NAME, pool, status};
use crate::contract::transport::{Connection, Explanation, FarSide, Loss, Transport};
use crate::resolve::pool::POOL_VARIABLE;
use crate::sys::thread::lock;
use crate::{Error, ErrorKind, Job, Observer, Report, Termination};

const SIGKILL: i32 = 9;
/// A pattern passes no variable that can inject code, so those that an image's programs need are named.
const IMAGE_VARIABLES: [&str; 5] = ["*", "CLASSPATH", "LD_LIBRARY_PATH", "NODE_PATH", "PYTHONPATH"];
const POD_VARIABLES: [&str; 4] = ["KUBERNETES_*", "SANDBOX_POD", POOL_VARIABLE, "XDG_STATE_HOME"];
/// How long the kubelet may take to report that a pod has ended.
const STATUS_DELAY: Duration = Duration::from_secs(5);

pub(super) struct Pods {
    policy: Effective,
    connected: Mutex<Option<Connected>>,
}

#[derive(Clone)]
struct Connected {
    pod: Pod,
    /// The guarantees that the policy promises.
    needed: Vec<Guarantee>,
    image_rules: ImageRules,
}

#[derive(Clone)]
struct Pod {
    kubectl: Kubectl,
    greeting: Greeting,
}

/// A pod for as long as it is connected to.
struct HeldPod {
    pod: Pod,
    /// A pool's pod has none.
    _own_job: Option<OwnJob>,
}

/// What keeps a run's own Job alive, and then deletes it.
type OwnJob = (Lease, Cleanup);

impl Pods {
    pub fn new(policy: &Effective) -> Self {
        Self { policy: policy.clone(), connected: Mutex::default() }
    }

    fn inside(&self) -> Inside {
        lock(&self.connected).as_ref().map_or(Inside::Confined, |it| it.pod.greeting.inside)
    }
}

/// Refuses a job that needs more than such a pod gives.
fn check(job: &Job, policy: &Effective, inside: Inside, rules: &ImageRules) -> Result<(), Error> {
    pool::check(policy, inside)?;
    let is_needed = |guarantee| match guarantee {
        Guarantee::Mounts if !policy.mounts().is_empty() => true,
        Guarantee::Network | Guarantee::Requests if !policy.requests().is_empty() => true,
        _ => job.needs(guarantee),
    };
    let mut expected = guarantees::expected(policy, inside, rules);
    expected.enforced([Guarantee::Timeout]);
    let gaps = job.gaps(&expected.only(is_needed), |it| policy.waives(it));
    if gaps.is_empty() {
        return Ok(());
    }
    let message = format!("the {NAME} backend cannot be used: {}", gaps.join("\n    "));
    Err(Error::new(ErrorKind::Unenforceable, message))
}

fn connect_to_new_pod(
    manifest: &Manifest,
    connector: &Connector<'_>,
    observer: &Observer,
) -> Result<((Child, Greeting), OwnJob), Error> {
    let (kubectl, name, began) = (connector.kubectl, manifest.name(0), Instant::now());
    let cleanup = Cleanup::new(kubectl, manifest::selector(&name, &manifest.instance))?;
    if let Err(error) = kubectl.create(&manifest.job(0), &[]) {
        // Only a request that got no answer may have made the Job all the same.
        if error.kind() != ErrorKind::Unavailable {
            cleanup.cancel();
        }
        return Err(error);
    }
    let pod = start::wait_for_pod(kubectl, manifest, &name, &manifest.instance, observer)?;
    let lease = Lease::keep(kubectl, name, began)?;
    Ok((connector.connect(&pod)?, (lease, cleanup)))
}

impl Transport for Pods {
    fn connect(
        &self,
        job: &Job,
        remote_workspace: Option<&Path>,
        observer: &Observer,
    ) -> Result<Connection, Error> {
        // The job's policy lacks what exists only in the pod: the image, mounts and request rules.
        let (policy, manifest) = (&self.policy, Manifest::new(&self.policy)?);
        let image_rules = ImageRules::of(job, policy, remote_workspace.is_none());
        check(job, policy, Inside::expected(policy), &image_rules)?;
        remote_workspace.iter().try_for_each(|it| pool::check_remote_workspace(policy, it))?;
        let (runner, kubectl) = (Runner::find(job)?, Kubectl::find(job)?);
        let connector =
            Connector { kubectl: &kubectl, runner, has_runtime: policy.runtime().is_some() };
        let ((process, greeting), own_job) = match policy.kubernetes().pool_name() {
            Some(_) => (pool::connect(job, &manifest, &connector, observer)?, None),
            None => {
                connect_to_new_pod(&manifest, &connector, observer).map(|it| (it.0, Some(it.1)))?
            }
        };
        if let Err(error) = check(job, policy, greeting.inside, &image_rules) {
            drop(super::kubectl::Process(process));
            return Err(error);
        }
        let pod = Pod { kubectl, greeting };
        let needed = Guarantee::ALL.iter().copied().filter(|it| job.needs(*it)).collect();
        *lock(&self.connected) = Some(Connected { pod: pod.clone(), needed, image_rules });
        Ok(Connection {
            name: pod.name(),
            process,
            far_side: Box::new(HeldPod { pod, _own_job: own_job }),
        })
    }

    fn check_later_host(&self, rule: &HostRule) -> Result<(), &'static str> {
        pool::check_later_host(&self.policy, rule)
    }

    fn adjust_layer(&self, layer: &mut Policy) {
        (layer.backend, layer.container, layer.kubernetes) = Default::default();
        // The pod keeps these two.
        (layer.limits.memory, layer.limits.cpus) = (None, None);
        if self.inside() == Inside::Unconfined {
            // `check` has judged the guarantees, which the runner inside knows nothing of.
            (layer.require, layer.waive) = (Vec::new(), Guarantee::ALL.to_vec());
            layer.limits.pids = None;
        }
    }

    fn last_layer(&self) -> Policy {
        let mut layer = Policy::default();
        let is_confined = self.inside() == Inside::Confined;
        layer.backend = Some(if is_confined { "auto" } else { "host" }.into());
        (layer.limits.memory, layer.limits.cpus) = (Some(Limit::None), Some(Limit::None));
        layer.limits.pids = (!is_confined).then_some(Limit::None);
        // The environment there is the image's, with what the cluster and the manifest have added.
        layer.env.pass = IMAGE_VARIABLES.map(Into::into).into();
        layer.env.remove = POD_VARIABLES.map(Into::into).into();
        layer
    }

    fn adjust_report(&self, report: &mut Report) {
        report.backend = Some(NAME.into());
        let Some(Connected { pod, needed, image_rules }) = lock(&self.connected).clone() else {
            return;
        };
        if report.termination == Termination::NotStarted {
            return;
        }
        let mut stated = std::mem::take(&mut report.guarantees);
        let was_stated: Vec<_> = stated.iter().map(|it| it.0).collect();
        guarantees::state_pod(&mut stated, &self.policy, pod.greeting.inside, &image_rules);
        let is_limit = |it| matches!(it, Guarantee::Memory | Guarantee::Cpus | Guarantee::Pids);
        report.guarantees =
            stated.only(|it| was_stated.contains(&it) || is_limit(it) && needed.contains(&it));

        // Under cgroup v1 the kernel kills one process, and the pod lives on. The count of such kills
        // is the pod's, so in a pool it may be another session's.
        let was_killed = self.policy.kubernetes().pool_name().is_none()
            && matches!(report.termination, Termination::Exited | Termination::Signaled)
            && (report.signal == Some(SIGKILL) || report.exit_code == Some(128 + SIGKILL));
        let kills =
            was_killed.then(|| connect::oom_kills(&pod.kubectl, &pod.greeting.pod)).flatten();
        if let Some((kills, Connected { pod, .. })) = kills.zip(lock(&self.connected).as_mut())
            && kills > std::mem::replace(&mut pod.greeting.oom_kills, kills)
        {
            report.termination = Termination::OutOfMemory;
        }
    }
}

impl Pod {
    fn name(&self) -> String {
        format!("the pod {}", self.kubectl.qualified(&self.greeting.pod))
    }
}

impl FarSide for HeldPod {
    fn explain_loss(&self, _: &Loss<'_>) -> Option<Explanation> {
        let Pod { kubectl, greeting } = &self.pod;
        let (name, selector) =
            (self.pod.name(), format!("--field-selector=metadata.name={}", greeting.pod));
        let watch = Watch::new(kubectl, &selector).ok()?;
        let listed =
            kubectl.json(&["get", "pods", &selector, "--output=json"], SHORT_CALL_TIMEOUT).ok()?;
        let Some(mut pod) = listed["items"].get(0).cloned() else {
            return Some(status::deleted(&name));
        };
        let deadline = Instant::now() + STATUS_DELAY;
        loop {
            if let Some(explanation) = status::ending(&pod, &name) {
                return Some(explanation);
            }
            pod = watch.next(deadline.saturating_duration_since(Instant::now())).ok()??;
        }
    }
}
