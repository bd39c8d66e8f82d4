//! Finds the backend for a job, and refuses one that cannot keep the policy's promises.

use std::sync::Arc;

use sandbox_policy::Guarantee;
pub(crate) use sandbox_policy::internal::{BACKEND_NAMES as NAMES, parse_backend as proper_name};

#[cfg(target_os = "linux")]
use crate::linux::isolated::{self, Isolated};
use crate::{Backend, Error, ErrorKind, Guarantees, Job, Level, Request};

/// How the backend of this proper name works, in a few words.
pub(crate) fn mechanism(name: &str) -> Option<&'static str> {
    Some(match name {
        "namespaces" => "Linux namespaces and mounts, with Landlock and seccomp on top",
        "bubblewrap" => "The same sandbox, made by the system's bwrap",
        "landlock" => "Landlock and seccomp, for Linux hosts that forbid namespaces",
        "seatbelt" => "A deny-by-default profile for the sandbox-exec of macOS",
        "docker" => "A container, through the Docker engine's API",
        "podman" => "A container, through Podman's API",
        "host" => "No confinement: only the environment, the limits and the clean-up",
        _ => return None,
    })
}

/// What `auto` tries, in order.
const AUTOMATIC: &[&str] = if cfg!(target_os = "macos") {
    &["seatbelt"]
} else {
    &["namespaces", "landlock", "bubblewrap"]
};

/// The backend of this proper name, if this build has it.
pub(crate) fn built(name: &str) -> Option<Arc<dyn Backend>> {
    match name {
        #[cfg(all(target_os = "linux", feature = "namespaces"))]
        "namespaces" => Some(Arc::new(Isolated(isolated::namespaces::Namespaces))),
        #[cfg(all(target_os = "linux", feature = "bubblewrap"))]
        "bubblewrap" => Some(Arc::new(Isolated(isolated::bubblewrap::Bubblewrap))),
        #[cfg(all(target_os = "linux", feature = "landlock"))]
        "landlock" => Some(Arc::new(crate::linux::supervised::Landlock)),
        #[cfg(all(target_os = "macos", feature = "seatbelt"))]
        "seatbelt" => Some(Arc::new(crate::seatbelt::Seatbelt::default())),
        #[cfg(all(unix, feature = "docker"))]
        "docker" => Some(Arc::new(crate::container::Containers::docker())),
        #[cfg(all(unix, feature = "docker"))]
        "podman" => Some(Arc::new(crate::container::Containers::podman())),
        #[cfg(feature = "host")]
        "host" => Some(Arc::new(crate::host::Host)),
        _ => None,
    }
}

/// The backend that `attempt` succeeded with, what it guarantees, and the attempt's result.
pub(crate) struct Chosen<T> {
    pub name: String,
    pub guarantees: Guarantees,
    pub result: T,
}

/// Makes `attempt` with the backend that is asked for, or under `auto` with each until one serves.
pub(crate) fn choose<T>(
    request: &Request,
    job: &Job,
    mut attempt: impl FnMut(&dyn Backend) -> Result<T, Error>,
) -> Result<Chosen<T>, Error> {
    let mut try_one = |backend: &dyn Backend| {
        let guarantees = admit(backend, job)?;
        let name = backend.name().to_owned();
        match attempt(backend) {
            Ok(result) => Ok(Chosen { name, guarantees, result }),
            Err(mut error) => {
                let at_exec =
                    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotExecutable);
                error.backend = at_exec.then_some(name);
                Err(error)
            }
        }
    };
    let name_it = |name: &str, error: Error| {
        if !is_refusal(&error) {
            return error;
        }
        Error::new(error.kind(), format!("the {name} backend cannot be used: {error}"))
    };
    if let Some(own) = &request.backend {
        return try_one(own.as_ref()).map_err(|error| name_it(own.name(), error));
    }
    if let Some(name) = proper_name(job.policy().backend())? {
        let backend = built(name).ok_or_else(|| not_built(name));
        let chosen = backend.and_then(|backend| try_one(backend.as_ref()));
        return chosen.map_err(|error| name_it(name, error));
    }

    let mut kind = ErrorKind::Unavailable;
    let mut reasons = String::new();
    for backend in AUTOMATIC.iter().filter_map(|name| built(name)) {
        match try_one(backend.as_ref()) {
            Err(error) if is_refusal(&error) => {
                if error.kind() == ErrorKind::Unenforceable {
                    kind = error.kind();
                }
                reasons += &format!("\n  {}: {error}", backend.name());
            }
            chosen => return chosen,
        }
    }
    if reasons.is_empty() {
        reasons = format!(
            " this build has none that confines on {}. `--backend host` runs a command unconfined",
            std::env::consts::OS
        );
    }
    Err(Error::new(kind, format!("no backend can enforce this policy here:{reasons}")))
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unenforceable)
}

pub(crate) fn not_built(name: &str) -> Error {
    let os = std::env::consts::OS;
    let why = match name {
        "namespaces" | "bubblewrap" | "landlock" if os != "linux" => "it needs Linux".to_owned(),
        "seatbelt" if os != "macos" => {
            "it needs /usr/bin/sandbox-exec, which only macOS has".into()
        }
        "docker" | "podman" if os == "windows" => "it does not work on Windows".into(),
        "podman" => "this build was made without the `docker` feature".into(),
        _ => format!("this build was made without the `{name}` feature"),
    };
    Error::new(ErrorKind::Unavailable, why)
}

/// What the backend gives of the policy's promises, if that is enough.
fn admit(backend: &dyn Backend, job: &Job) -> Result<Guarantees, Error> {
    let policy = job.policy();
    let guarantees = stated(backend, job)?;
    let mut gaps = Vec::new();
    for (guarantee, level) in guarantees.iter() {
        let way_out = match level {
            Level::Enforced => continue,
            _ if policy.requires(guarantee) => "the policy requires it".to_owned(),
            Level::Approximate => continue,
            Level::Missing if policy.operator_needs(guarantee) => {
                "the operator's policy depends on it".to_owned()
            }
            Level::Missing
                if policy.waives(guarantee) || job.waives_by_name(backend, guarantee) =>
            {
                continue;
            }
            Level::Missing => format!("`--waive {guarantee}` runs without it"),
        };
        let note = guarantees.note(guarantee).map_or(String::new(), |note| format!(" ({note})"));
        gaps.push(format!("{guarantee} is {level}{note}; {way_out}"));
    }
    if gaps.is_empty() {
        return Ok(guarantees);
    }
    Err(Error::new(ErrorKind::Unenforceable, gaps.join("\n    ")))
}

/// What the backend gives of each promise that the policy makes or requires.
pub(crate) fn stated(backend: &dyn Backend, job: &Job) -> Result<Guarantees, Error> {
    let mut guarantees = backend.guarantees(job)?;
    // The supervisor keeps the time, whatever the backend.
    guarantees.enforced([Guarantee::Timeout]);
    Ok(guarantees.only(|guarantee| job.promises(guarantee) || job.policy().requires(guarantee)))
}
