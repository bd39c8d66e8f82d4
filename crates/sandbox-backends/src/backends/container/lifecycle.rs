//! Creates, starts and removes one container.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::Docker;
use bollard::models::{ContainerInspectResponse, HostConfig};
use bollard::query_parameters::{CreateContainerOptions, RemoveContainerOptions};
use futures_util::StreamExt;
use sandbox_policy::Guarantee;

use super::endpoint::EngineKind;
use super::engine::{ApiResult, Engine, Pending, has_status};
use super::settings::Settings;
use super::stale::{OWNER_LABEL, scope, sweep};
use crate::{Error, ErrorKind, Observer};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Container {
    pub engine: Engine,
    /// The name is chosen here, so that the container can be removed even if the response to its
    /// creation is lost.
    pub name: String,
    requested: HostConfig,
    /// Whether the container is already stopping, and so need not be killed.
    stopping: AtomicBool,
    sweep: Option<Pending<()>>,
    observer: Option<Observer>,
}

impl Container {
    pub fn create(
        engine: &Engine,
        settings: Settings,
        observer: Option<&Observer>,
    ) -> Result<Self, Error> {
        let Settings { container: mut body, host } = settings;
        let (process, scope) = (std::process::id(), scope());
        let name = format!("sandbox-{:016x}", crate::sys::random());
        body.labels = Some(HashMap::from([(OWNER_LABEL.into(), format!("{process}@{scope}"))]));
        body.host_config = Some(host.clone());
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let sweep = Some(engine.begin(|api| sweep(api, scope)));
        let container = Self {
            engine: engine.clone(),
            name,
            requested: host,
            stopping: AtomicBool::new(false),
            sweep,
            observer: observer.cloned(),
        };
        let created =
            engine.call(|api| async move { api.create_container(Some(options), body).await });
        created.map_err(|error| {
            let failed = engine.failed("create the container", &error);
            let lacks_path = failed.to_string().contains("source path does not exist");
            if !lacks_path || engine.location != super::engine::Location::VirtualMachine {
                return failed;
            }
            let way_out =
                "its virtual machine does not share that path; share it, or use one in the home";
            Error::new(failed.kind(), format!("{failed}; {way_out}"))
        })?;
        Ok(container)
    }

    /// Checks that the limits were applied. An engine drops a limit that its kernel lacks, with at
    /// most a warning.
    pub fn check_limits(&self) -> Result<(), Error> {
        let found =
            self.inspect().map_err(|error| self.engine.failed("inspect the container", &error))?;
        let limits = |it: &HostConfig| {
            [
                (Guarantee::Memory, it.memory),
                (Guarantee::Cpus, it.cpu_quota),
                (Guarantee::Pids, it.pids_limit),
            ]
        };
        let kept = limits(&found.host_config.unwrap_or_default());
        match limits(&self.requested).into_iter().find(|it| it.1 > Some(0) && !kept.contains(it)) {
            Some((limit, _)) => Err(Error::new(
                ErrorKind::Unenforceable,
                format!(
                    "the engine dropped the limit on {limit}; `--{limit} none` runs without it"
                ),
            )),
            None => Ok(()),
        }
    }

    pub fn start(&self) -> Pending<()> {
        let name = self.name.clone();
        self.engine.begin(|api| async move { api.start_container(&name, None).await })
    }

    /// Records that the container will be stopping by itself when this is dropped.
    pub fn expect_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub fn inspect(&self) -> ApiResult<ContainerInspectResponse> {
        let name = self.name.clone();
        self.engine.call(|api| async move { api.inspect_container(&name, None).await })
    }

    /// Returns whether the engine saw an OOM kill. Call it after the container has stopped.
    pub fn ran_out_of_memory(&self) -> bool {
        self.requested.memory.is_some()
            && self.inspect().is_ok_and(|it| it.state.and_then(|it| it.oom_killed) == Some(true))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let name = self.name.clone();
        // If Docker kills a container that has just exited, it can go on listing it until its
        // restart.
        let wait = *self.stopping.get_mut() && self.engine.kind == EngineKind::Docker;
        let removed = self.engine.call(move |api| async move {
            if wait {
                drop(tokio::time::timeout(STOP_TIMEOUT, wait_until_stopped(&api, &name)).await);
            }
            remove(&api, &name).await
        });
        if let (Err(error), Some(observer)) = (removed, &self.observer) {
            let failure = self.engine.failed(format!("remove the container {}", self.name), &error);
            observer.notice(format!("{failure}; a later run removes it"));
        }
        // What could not be swept is tried again by the next run.
        drop(self.sweep.take().map(Pending::wait));
    }
}

/// Waits until the container has stopped, and returns its exit status.
pub(super) async fn wait_until_stopped(api: &Docker, name: &str) -> ApiResult<i64> {
    use bollard::errors::Error::{DockerContainerWaitError, RequestTimeoutError};
    loop {
        return match std::pin::pin!(api.wait_container(name, None)).next().await {
            Some(Ok(answer)) => Ok(answer.status_code),
            Some(Err(DockerContainerWaitError { code, .. })) => Ok(code),
            // Podman sends no response headers until the container stops.
            Some(Err(RequestTimeoutError)) => continue,
            Some(Err(error)) => Err(error),
            None => Err(std::io::Error::other("the engine hung up").into()),
        };
    }
}

/// Removes the container and its anonymous volumes.
pub(super) async fn remove(api: &Docker, name: &str) -> ApiResult<()> {
    let options = RemoveContainerOptions { force: true, v: true, link: false };
    let mut attempts = 3;
    loop {
        match api.remove_container(name, Some(options.clone())).await {
            Err(error) if has_status(&error, 404) => return Ok(()),
            // Removal can fail if the container stops by itself at the same moment.
            Err(error) if attempts > 1 && (has_status(&error, 409) || has_status(&error, 500)) => {
                attempts -= 1;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            result => return result,
        }
    }
}
