//! An engine: what it can do, and calls to it from plain blocking code.

use std::fmt::Display;
use std::io;
use std::thread::JoinHandle;

use bollard::errors::Error as ApiError;
use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum};
use bollard::{BollardRequest, ClientVersion, Docker};
use sandbox_policy::{Guarantee, printable};

use super::endpoint::{self, Brand, Endpoint, unavailable};
use crate::sys::thread;
use crate::{Error, ErrorKind};

/// Docker 20.10 and Podman 4. An older engine would silently ignore some settings.
const OLDEST_API: (usize, usize) = (1, 41);
/// The newest whose answers bollard's types describe.
const NEWEST_API: (usize, usize) = (1, 52);
const SECONDS_PER_CALL: u64 = 120;

/// How much an engine's containers share with this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// The kernel, and so files, sockets and descriptors.
    #[cfg(target_os = "linux")]
    Kernel,
    /// Files, from within a virtual machine.
    Files,
    Nothing,
}

#[derive(Clone)]
pub(super) struct Engine {
    pub brand: Brand,
    pub endpoint: Endpoint,
    pub reach: Reach,
    /// Root in its containers is the user who runs it.
    pub rootless: bool,
    /// The limits that it would ignore.
    pub lacks: Vec<Guarantee>,
    pub limits_swap: bool,
    api: Docker,
}

pub(super) type Answer<T> = Result<T, ApiError>;

/// A call that is under way.
pub(super) struct Pending<T>(io::Result<JoinHandle<Answer<T>>>);

impl<T> Pending<T> {
    pub fn wait(self) -> Answer<T> {
        self.0?.join().unwrap_or_else(|_| Err(io::Error::other("its answer made no sense").into()))
    }
}

impl Engine {
    pub fn find(brand: Brand) -> Result<Self, Error> {
        let (endpoint, greeting) = endpoint::find(brand)?;
        if greeting.version < OLDEST_API {
            return Err(unavailable(format!(
                "the engine at {endpoint} is too old; it takes Docker 20.10 or Podman 4"
            )));
        }
        let api = client(&endpoint, greeting.version.min(NEWEST_API))
            .map_err(|error| unavailable(format!("cannot use {endpoint}: {}", cause(&error))))?;
        let reach = match endpoint {
            #[cfg(target_os = "linux")]
            Endpoint::Unix(_) => Reach::Kernel,
            #[cfg(not(target_os = "linux"))]
            Endpoint::Unix(_) => Reach::Files,
            Endpoint::Tcp(_) => Reach::Nothing,
        };
        // Podman 4 does not say so in the terms of Docker's API.
        let rootless = brand == Brand::Podman && greeting.owner.is_some_and(|owner| owner != 0);
        let lacks = Vec::new();
        let mut engine = Self { brand, endpoint, reach, rootless, lacks, limits_swap: true, api };
        // Podman is slow to describe itself. Root's can set limits, and each is checked once it is set.
        if (brand, greeting.owner) != (Brand::Podman, Some(0)) {
            let info = engine.call(|api| async move { api.info().await });
            engine.learn(&info.map_err(|error| engine.failed("ask what it can do", &error))?)?;
        }
        Ok(engine)
    }

    fn learn(&mut self, info: &SystemInfo) -> Result<(), Error> {
        if info.os_type.as_deref() != Some("linux") {
            let endpoint = &self.endpoint;
            return Err(unavailable(format!("the engine at {endpoint} runs no Linux containers")));
        }
        self.rootless |= info.security_options.iter().flatten().any(|it| it == "name=rootless");
        let has_cgroups =
            !self.rootless || info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2);
        let limits = [
            (Guarantee::Memory, info.memory_limit),
            (Guarantee::Cpus, info.cpu_cfs_quota),
            (Guarantee::Pids, info.pids_limit),
        ];
        // Podman reports controllers as if cgroup v2 had none, and fails a start that lacks one.
        let denies = |has: Option<bool>| has != Some(true) && self.brand == Brand::Docker;
        self.lacks =
            limits.iter().filter(|it| !has_cgroups || denies(it.1)).map(|it| it.0).collect();
        self.limits_swap = !denies(info.swap_limit);

        // A socket here may lead to a virtual machine, or be forwarded from anywhere.
        #[cfg(target_os = "linux")]
        if self.reach == Reach::Kernel {
            let system = rustix::system::uname();
            let is = |theirs: &Option<String>, ours: &std::ffi::CStr| {
                theirs.as_deref() == ours.to_str().ok()
            };
            if info.operating_system.as_deref() == Some("Docker Desktop") {
                self.reach = Reach::Files;
            } else if !is(&info.kernel_version, system.release())
                || !is(&info.name, system.nodename())
            {
                self.reach = Reach::Nothing;
            }
        }
        Ok(())
    }

    /// Each call has a thread and a runtime of its own, since the caller's thread may be in one already.
    pub fn begin<T: Send + 'static, F: Future<Output = Answer<T>>>(
        &self,
        call: impl FnOnce(Docker) -> F + Send + 'static,
    ) -> Pending<T> {
        let api = self.api.clone();
        Pending(thread::spawn("sandbox-engine", move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(call(api))
        }))
    }

    pub fn call<T: Send + 'static, F: Future<Output = Answer<T>>>(
        &self,
        call: impl FnOnce(Docker) -> F + Send + 'static,
    ) -> Answer<T> {
        self.begin(call).wait()
    }

    /// `action` completes "cannot ...".
    pub fn failed(&self, action: impl Display, error: &ApiError) -> Error {
        Error::new(
            ErrorKind::Setup,
            format!("cannot {action} ({}): {}", self.endpoint, cause(error)),
        )
    }
}

fn client(endpoint: &Endpoint, (major, minor): (usize, usize)) -> Answer<Docker> {
    let version = ClientVersion { major_version: major, minor_version: minor };
    let api = match endpoint {
        Endpoint::Unix(path) => {
            Docker::connect_with_unix(&path.to_string_lossy(), SECONDS_PER_CALL, &version)
        }
        Endpoint::Tcp(address) => Docker::connect_with_http(address, SECONDS_PER_CALL, &version),
    };
    // bollard leaves the version out of its paths, which asks for the engine's newest.
    Ok(api?.with_request_modifier(move |mut request: BollardRequest| {
        let uri = request.uri();
        if let (Some(scheme), Some(host), Some(path)) =
            (uri.scheme(), uri.authority(), uri.path_and_query())
            && !path.as_str().starts_with("/v1.")
            && let Ok(versioned) = format!("{scheme}://{host}/v{major}.{minor}{path}").parse()
        {
            *request.uri_mut() = versioned;
        }
        request
    }))
}

pub(super) fn has_status(error: &ApiError, status: u16) -> bool {
    matches!(error, ApiError::DockerResponseServerError { status_code, .. } if *status_code == status)
}

/// The engine's own words, or the innermost reason why it had none.
pub(super) fn cause(error: &ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => printable(message.trim()),
        _ => {
            let chain =
                std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
            printable(chain.last().map(ToString::to_string).unwrap_or_default())
        }
    }
}
