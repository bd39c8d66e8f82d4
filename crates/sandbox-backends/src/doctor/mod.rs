//! The `doctor` command: reports what each backend enforces on this host and why not more, and
//! verifies that with harmless probes.

mod fixture;
#[cfg(unix)]
mod probes;
mod remedies;
#[cfg(unix)]
mod sockets;
mod table;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use sandbox_policy::Guarantee;
use serde::Serialize;

use crate::backends::registry::{self, Registration};
use crate::contract::Capabilities;
use crate::model::RootFs;
use crate::{Backend, Error, Guarantees, Level};
use fixture::Fixture;

/// Examines the backends on this host. Each is set up for real, in temporary directories.
#[derive(Clone, Default)]
pub struct Doctor {
    names: Vec<String>,
    custom: Vec<Arc<dyn Backend>>,
    image: Option<String>,
    runtime: Option<String>,
    verify: bool,
}

impl Doctor {
    /// Creates a doctor that examines every backend and runs no probes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds this backend to those that are examined. Once any is named, the others are skipped.
    pub fn backend(&mut self, name: impl Into<String>) -> &mut Self {
        self.names.push(name.into());
        self
    }

    /// Like [`backend`](Self::backend), but for a custom backend.
    pub fn custom_backend(&mut self, backend: Arc<dyn Backend>) -> &mut Self {
        self.custom.push(backend);
        self
    }

    /// Sets the image that container backends are tested with. Probes need it to have `/bin/sh`.
    pub fn image(&mut self, image: impl Into<String>) -> &mut Self {
        self.image = Some(image.into());
        self
    }

    /// Sets the runtime, such as gVisor's, that container backends are tested with.
    pub fn runtime(&mut self, runtime: impl Into<String>) -> &mut Self {
        self.runtime = Some(runtime.into());
        self
    }

    /// Also tries to break each guarantee that a backend claims, using files, servers and processes
    /// that are created for the purpose. It takes a second or two for each backend.
    pub fn verify(&mut self, verify: bool) -> &mut Self {
        self.verify = verify;
        self
    }

    /// Examines the backends.
    ///
    /// # Errors
    /// Fails if a backend name is unknown, or if a temporary directory cannot be created.
    pub fn examine(&self) -> Result<Diagnosis, Error> {
        let named = self.names.iter().map(|name| Ok(registry::find(name)?.map(|it| it.name)));
        let named = named.collect::<Result<Vec<_>, Error>>()?;
        let all = named.contains(&None) || (named.is_empty() && self.custom.is_empty());
        let built_in = registry::BACKENDS.iter().filter(|it| all || named.contains(&Some(it.name)));
        let custom = self.custom.iter().map(|backend| {
            self.examine_one(Finding::new(backend.name()), "auto", None, Some(backend.clone()))
        });
        let findings = built_in.map(|it| self.examine_built_in(it)).chain(custom);
        let mut backends = findings.collect::<Result<Vec<_>, _>>()?;
        remedies::fill_in(&mut backends);
        let automatic = Fixture::new("auto", None, None, None)?.automatic_choice();
        Ok(Diagnosis {
            schema: "sandbox-doctor-v1",
            version: env!("CARGO_PKG_VERSION"),
            host: Host::this(),
            auto: automatic.as_ref().ok().cloned(),
            auto_error: automatic.err(),
            verified: self.verify,
            backends,
        })
    }

    fn examine_built_in(&self, backend: &Registration) -> Result<Finding, Error> {
        let (aliases, mechanism) = (backend.aliases(), Some(backend.mechanism));
        let finding = Finding { aliases, mechanism, ..Finding::new(backend.name) };
        match backend.driver() {
            Ok(driver) => {
                let finding = Finding { capabilities: driver.capabilities, ..finding };
                let runtime = self.runtime.as_deref().filter(|_| backend.root_fs == RootFs::Image);
                self.examine_one(finding, backend.name, runtime, None)
            }
            Err(error) => Ok(Finding { error: Some(error), ..finding }),
        }
    }

    /// `name` is the policy's `backend`, and `custom` is a custom backend that replaces it.
    fn examine_one(
        &self,
        mut finding: Finding,
        name: &str,
        runtime: Option<&str>,
        custom: Option<Arc<dyn Backend>>,
    ) -> Result<Finding, Error> {
        let mut fixture = Fixture::new(name, custom, self.image.as_deref(), runtime)?;
        match fixture.try_backend() {
            Ok(guarantees) => (finding.available, finding.guarantees) = (true, guarantees),
            Err(error) => finding.error = Some(error),
        }
        #[cfg(unix)]
        if self.verify {
            let claimed = finding.guarantees.iter().filter(|(_, level)| *level != Level::Missing);
            finding.probes = claimed.filter_map(|(it, _)| probes::run(&fixture, it)).collect();
        }
        Ok(finding)
    }
}

impl fmt::Debug for Doctor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Doctor").field("verify", &self.verify).finish_non_exhaustive()
    }
}

/// What a [`Doctor`] found. It displays as `doctor` prints it, and serializes as `doctor --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    schema: &'static str,
    version: &'static str,
    host: Host,
    auto: Option<String>,
    auto_error: Option<Error>,
    verified: bool,
    backends: Vec<Finding>,
}

impl Diagnosis {
    /// Returns the backend that `auto` picks for the default policy, if any can enforce it.
    pub fn automatic_choice(&self) -> Option<&str> {
        self.auto.as_deref()
    }

    /// Returns what the backend of this name enforces, or why it cannot be used. Returns `None` if
    /// it was not examined.
    pub fn guarantees(&self, backend: &str) -> Option<Result<&Guarantees, &Error>> {
        let finding = self.backends.iter().find(|finding| finding.name == backend)?;
        Some(finding.error.as_ref().map_or(Ok(&finding.guarantees), Err))
    }

    /// Returns whether no probe failed and at least one passed.
    pub fn is_proven(&self) -> bool {
        self.count(Verdict::Failed) == 0 && self.count(Verdict::Passed) > 0
    }

    fn count(&self, verdict: Verdict) -> usize {
        let probes = self.backends.iter().flat_map(|finding| &finding.probes);
        probes.filter(|probe| probe.verdict == verdict).count()
    }
}

#[derive(Clone, Debug, Serialize)]
struct Host {
    os: &'static str,
    arch: &'static str,
    kernel: Option<String>,
    landlock_abi: Option<u32>,
}

impl Host {
    fn this() -> Self {
        let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok();
        let kernel = release.map(|release| sandbox_policy::printable(release.trim()));
        #[cfg(target_os = "linux")]
        let landlock_abi = Some(crate::linux::landlock::abi());
        #[cfg(not(target_os = "linux"))]
        let landlock_abi = None;
        Self { os, arch, kernel, landlock_abi }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Finding {
    name: String,
    aliases: &'static [&'static str],
    mechanism: Option<&'static str>,
    available: bool,
    error: Option<Error>,
    #[serde(flatten)]
    guarantees: Guarantees,
    #[serde(rename = "cures")]
    remedies: BTreeMap<Guarantee, String>,
    probes: Vec<Probe>,
    #[serde(skip)]
    capabilities: Capabilities,
}

impl Finding {
    fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            aliases: &[],
            mechanism: None,
            available: false,
            error: None,
            guarantees: Guarantees::default(),
            remedies: BTreeMap::new(),
            probes: Vec::new(),
            capabilities: Capabilities::DEFAULT,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Probe {
    guarantee: Guarantee,
    /// What the probe tried, in words that complete "the command tried to ...".
    attempt: &'static str,
    verdict: Verdict,
    /// Why it is inconclusive.
    detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    /// The attempt succeeded when it was allowed, and had no effect when it was not.
    Passed,
    /// The attempt succeeded although it was not allowed.
    Failed,
    /// The attempt did not run, or failed even when it was allowed.
    Inconclusive,
}
