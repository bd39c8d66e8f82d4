//! Finds and removes the containers of calling processes that were killed.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use bollard::Docker;
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::ListContainersOptions;
use rustix::process::{Pid, geteuid, test_kill_process};

use super::engine::ApiResult;
use super::lifecycle::remove;

/// The label's value is `PID@SCOPE`. Later releases read it, so the format must not change.
pub(super) const OWNER_LABEL: &str = "sandbox-runner.owner";
/// A container that is this old and not running counts as stale, whoever created it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub(super) async fn sweep(api: Docker, scope: String) -> ApiResult<()> {
    let filters = Some(HashMap::from([("label".into(), vec![OWNER_LABEL.into()])]));
    let options = ListContainersOptions { all: true, filters, ..Default::default() };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let is_gone = |process| test_kill_process(process) == Err(rustix::io::Errno::SRCH);
    for container in api.list_containers(Some(options)).await? {
        if let Some(id) =
            container.id.as_ref().filter(|_| is_stale(&container, &scope, now, is_gone))
        {
            drop(remove(&api, id).await);
        }
    }
    Ok(())
}

fn is_stale(
    container: &ContainerSummary,
    scope: &str,
    now: Duration,
    is_gone: impl Fn(Pid) -> bool,
) -> bool {
    use ContainerSummaryStateEnum::{CREATED, DEAD, EXITED};
    let owner =
        container.labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL)?.split_once('@'));
    let Some((process, owner_scope)) = owner else { return false };
    if owner_scope == scope {
        return process
            .parse()
            .ok()
            .filter(|it| *it > 0)
            .and_then(Pid::from_raw)
            .is_some_and(is_gone);
    }
    let created = container.created.and_then(|it| u64::try_from(it).ok()).map(Duration::from_secs);
    matches!(container.state, Some(CREATED | EXITED | DEAD))
        && created.is_some_and(|created| now.saturating_sub(created) > ABANDONED_AFTER)
}

/// Identifies the machine, PID namespace and user for which this process's PID is valid, because
/// one engine can serve many. If they are unknown, the result is random and matches no other run.
pub(super) fn scope() -> String {
    let identity = if cfg!(target_os = "linux") {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let namespace = std::fs::metadata("/proc/self/ns/pid").ok();
        boot.zip(namespace).map(|(boot, namespace)| format!("{}.{}", boot.trim(), namespace.ino()))
    } else {
        // This directory is made once for each user of each Mac.
        let made = std::env::temp_dir().metadata().and_then(|it| it.created()).ok();
        let made = made.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        made.map(|made| format!("{name}.{}", made.as_nanos()))
    };
    let identity = identity.unwrap_or_else(|| format!("{:x}", crate::sys::random()));
    format!("{identity}.{}", geteuid().as_raw())
}

#[cfg(test)]
mod tests {
    use super::*;
    use ContainerSummaryStateEnum::{EXITED, RUNNING};

    #[test]
    fn only_what_no_live_caller_can_own_is_swept() {
        let (old, new) = (0, 9_999);
        for (owner, state, created, swept) in [
            ("7@here", RUNNING, new, true),
            ("8@here", EXITED, old, false),
            ("-7@here", EXITED, old, false),
            ("7@elsewhere", RUNNING, old, false),
            ("7@elsewhere", EXITED, new, false),
            ("7@elsewhere", EXITED, old, true),
            ("somebody", EXITED, old, false),
        ] {
            let container = ContainerSummary {
                labels: Some(HashMap::from([("sandbox-runner.owner".into(), owner.into())])),
                state: Some(state),
                created: Some(created),
                ..Default::default()
            };
            let is_gone = |process: Pid| process.as_raw_nonzero().get() == 7;
            let found = is_stale(&container, "here", Duration::from_secs(10_000), is_gone);
            assert_eq!(found, swept, "{owner} {state} {created}");
        }
    }
}
