//! A pool of warm pods. It is only a set of Jobs with known names, so any process can use it, and none
//! has to keep it.

use std::io;
use std::path::{Component, Path};
use std::process::Child;

use rustix::fs::{FlockOperation, flock};
use sandbox_fs::Permissions;
use sandbox_policy::{Effective, Host, HostRule, Preset};
use serde_json::json;

use super::cleanup::{self, Cleanup};
use super::connect::{Connector, Failure, Greeting};
use super::guarantees::Inside;
use super::kubectl::CALL_TIMEOUT;
use super::manifest::{self, Manifest, VOLUME};
use super::start;
use crate::resolve::pool::refusal;
use crate::resolve::state::POOLS;
use crate::{Error, ErrorKind, Guarantees, Job, Observer, workspace};

/// A pod can end, or be replaced by another caller, between any two steps.
const ATTEMPTS: usize = 4;

/// Refuses a policy whose command could reach the other sessions in its pod. The runner there
/// judges the grants, in `resolve::pool`.
pub(super) fn check(policy: &Effective, inside: Inside) -> Result<(), Error> {
    let why = if policy.kubernetes().pool_name().is_none() {
        return Ok(());
    } else if inside == Inside::Unconfined {
        "the runner cannot confine under this runtime"
    } else if policy.preset() == Preset::Unconfined {
        "the unconfined preset does not do that"
    } else if Guarantees::OF_CONFINEMENT.into_iter().any(|it| policy.waives(it)) {
        "the policy waives a guarantee that this needs"
    } else {
        return Ok(());
    };
    Err(refusal(why))
}

/// Refuses a directory that may be another session's copy.
pub(super) fn check_remote_workspace(policy: &Effective, directory: &Path) -> Result<(), Error> {
    let directory = Path::new("/").join(directory);
    let may_be_copy = [VOLUME, "/proc"].iter().any(|it| directory.starts_with(it))
        || directory.components().any(|it| it == Component::ParentDir);
    if may_be_copy && policy.kubernetes().pool_name().is_some() {
        return Err(refusal("--remote-workspace may name another's copy"));
    }
    Ok(())
}

/// The sessions in a pod share its loopback, and were put together for the hosts that they began with.
pub(super) fn check_later_host(policy: &Effective, rule: &HostRule) -> Result<(), &'static str> {
    let is_local = |it: &Host| {
        it.is_localhost() || it.address().is_some_and(|it| it.is_loopback() || it.is_unspecified())
    };
    let may_be_local = rule.domain().is_none() && rule.host().is_none_or(is_local);
    if may_be_local && policy.kubernetes().pool_name().is_some() {
        return Err(
            "a pool must confine its sessions from each other, and this could reach the others' \
             servers; allow it when the session starts",
        );
    }
    Ok(())
}

/// Connects to the pod whose turn it is. Where that is missing, it makes the pool whole again.
pub(super) fn connect(
    job: &Job,
    manifest: &Manifest,
    connector: &Connector<'_>,
    observer: &Observer,
) -> Result<(Child, Greeting), Error> {
    let size = job.policy().kubernetes().pods.unwrap_or(1);
    let turn = next_turn(job, &manifest.stem).unwrap_or_else(|_| crate::sys::random());
    let mut index = (turn % u64::from(size)) as u32;
    let connect_to = |index| connector.connect(&format!("job/{}", manifest.name(index)));
    let mut result = connect_to(index);
    for _ in 0..ATTEMPTS {
        result = match result {
            // A pod on a node that is gone looks alive for minutes, so the next one is taken.
            Err(Failure::NoNode(_)) if size > 1 => {
                index = (index + 1) % size;
                connect_to(index)
            }
            Err(Failure::NoPod(_) | Failure::NoNode(_)) => {
                revive(manifest, index, size, connector, observer)
                    .and_then(|it| connector.connect(&it))
            }
            _ => break,
        };
    }
    Ok(result?)
}

/// Returns the name of the running pod at `index`.
fn revive(
    manifest: &Manifest,
    index: u32,
    size: u32,
    Connector { kubectl, .. }: &Connector<'_>,
    observer: &Observer,
) -> Result<String, Failure> {
    let name = manifest.name(index);
    let own = Cleanup::new(kubectl, manifest::selector(&name, &manifest.instance))
        .map_err(Failure::Other)?;
    let instance = match kubectl.create(&manifest.job(index), &[]) {
        Ok(()) => manifest.instance.clone(),
        Err(error) if error.kind() == ErrorKind::Conflict => {
            let found = kubectl.json(&["get", "job", &name, "--output=json"], CALL_TIMEOUT);
            let found = found.map_err(Failure::NoPod)?;
            let instance = found["metadata"]["labels"][manifest::label("instance")].as_str();
            let instance = instance.unwrap_or_default().to_owned();
            if ["failed", "succeeded", "terminating"]
                .iter()
                .any(|it| found["status"][it].as_u64() > Some(0))
            {
                cleanup::delete(kubectl, &manifest::selector(&name, &instance))
                    .map_err(Failure::Other)?;
                let message = format!("the Job {} keeps ending", kubectl.qualified(&name));
                return Err(Failure::NoPod(Error::new(ErrorKind::Setup, message)));
            }
            instance
        }
        Err(error) => return Err(Failure::Other(error)),
    };
    let pod =
        start::wait_for_pod(kubectl, manifest, &name, &instance, observer).map_err(|error| {
            use ErrorKind::{Disconnected, Evicted, ImagePull, Setup};
            // Another caller's pod that cannot start would fail each later turn, so it is replaced.
            if instance == manifest.instance
                || !matches!(error.kind(), Disconnected | Evicted | ImagePull | Setup)
            {
                return Failure::Other(error);
            }
            drop(cleanup::delete(kubectl, &manifest::selector(&name, &instance)));
            Failure::NoPod(error)
        })?;
    let lifting = kubectl.set_deadline(&name, None).map_err(Failure::Other)?;
    // The others are made only now that such a pod is known to start. One that cannot be made is
    // tried again, and reported, when its turn comes.
    if instance == manifest.instance && size > 1 {
        let others =
            (0..size).filter(|it| *it != index).map(|it| manifest.job_without_deadline(it));
        let list =
            json!({ "apiVersion": "v1", "kind": "List", "items": others.collect::<Vec<_>>() });
        drop(kubectl.create(&list, &[]));
    }
    lifting.finish(CALL_TIMEOUT).map_err(Failure::Other)?;
    own.cancel();
    Ok(pod)
}

/// Counts this user's connections to a pool, as the length of an empty file in the state directory.
fn next_turn(job: &Job, pool: &str) -> io::Result<u64> {
    let directory = workspace::state::open(job, POOLS)?;
    drop(directory.create_file(pool, Permissions::Exact(0o600)));
    let file = directory.open_file_for_update(pool)?;
    flock(&file, FlockOperation::LockExclusive)?;
    let turn = file.metadata()?.len();
    let size = job.policy().kubernetes().pods.unwrap_or(1);
    file.set_len((turn + 1) % u64::from(size)).map(|()| turn)
}
