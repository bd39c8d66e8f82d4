//! The `explain` command: what a run would be allowed to do, under which rules, and how that would
//! be enforced.

mod configuration;
mod query;
mod request;
mod text;

use std::path::Path;

use sandbox_policy::internal::{format_duration, format_size};
use sandbox_policy::{Access, NetworkMode, Preset, printable};
use serde::Serialize;

use crate::model::RootFs;
use crate::resolve::Substitute;
use crate::run::Selection;
use crate::{Error, Guarantees, Job, Request, workspace};
pub use query::{HostAnswer, PathAnswer};
pub use request::{RequestAnswer, conceal_secrets};

/// What a run would be allowed to do, and how that would be enforced. It displays as `explain`
/// prints it and serializes as `explain --json`. It shows no environment variable's value.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Plan {
    schema: &'static str,
    backend: String,
    preset: String,
    workspace: Option<String>,
    cwd: String,
    paths: Vec<PathLine>,
    network: Network,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<Secret>,
    environment: Vec<Variable>,
    home: Option<String>,
    configuration: Vec<configuration::Line>,
    limits: Limits,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    checkpoint: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stage: Option<String>,
    #[serde(flatten)]
    guarantees: Guarantees,
    warnings: Vec<String>,
    steps: Vec<String>,
    /// On Kubernetes, the manifest of the Job that would be created, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    manifest: Option<String>,
    #[serde(skip)]
    job: Job,
    #[serde(skip)]
    root_fs: RootFs,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "PlanPath"))]
struct PathLine {
    path: String,
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    access: Access,
    rule: String,
    /// What the command reads in place of a denied path: `empty`, or a `filtered` copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    reads_as: Option<&'static str>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "PlanNetwork"))]
struct Network {
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    mode: NetworkMode,
    allow: Vec<String>,
    deny: Vec<String>,
    unix_sockets: Vec<String>,
    publish: Vec<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requests: Vec<String>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
struct Secret {
    name: String,
    from: String,
    hosts: Vec<String>,
    headers: Vec<String>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "PlanVariable"))]
struct Variable {
    name: String,
    kept: bool,
    rule: String,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "PlanLimits"))]
struct Limits {
    timeout: Option<String>,
    memory: Option<String>,
    cpus: Option<f64>,
    pids: Option<u32>,
    max_output: Option<String>,
}

impl Request {
    /// Returns what would be enforced, and how. It tries the backend's set-up, runs nothing, and
    /// leaves nothing on the host.
    ///
    /// # Errors
    /// Returns the error with which a run would be refused.
    pub fn plan(&self) -> Result<Plan, Error> {
        Plan::new(self)
    }
}

impl Plan {
    fn new(request: &Request) -> Result<Self, Error> {
        if request.via.is_some() || request.remote_workspace.is_some() {
            let _transport = crate::run::remote::transport(request)?;
            #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
            if let Some(transport) = _transport.filter(|_| request.via.is_some()) {
                let (job, far) = crate::run::remote::explain(request, transport)?;
                let plan = Self::of(job, far.backend, RootFs::Filtered, far.guarantees, far.steps);
                return Ok(Self {
                    warnings: far.warnings,
                    home: None,
                    configuration: Vec::new(),
                    ..plan
                });
            }
        }
        let selection = Selection::new(request)?;
        let options = crate::resolve::Options::of_run(selection.root_fs);
        let job = request.resolve(options)?;
        // A backend cannot mount or open a cache or a home that no run has created yet.
        let without_cache =
            job.needs_new_directory().then(|| request.resolve(options.without_cache()));
        let without_cache = without_cache.transpose()?;
        let tried = without_cache.as_ref().unwrap_or(&job);
        workspace::tracking::check_possible(tried)?;
        let _scratch = workspace::create_scratch(tried)?;
        let chosen = selection.choose(tried, |candidate| {
            if candidate.capabilities.manifest.is_none() {
                candidate.backend.probe(tried)?;
            }
            candidate.backend.steps(tried)
        })?;
        let manifest = chosen.capabilities.manifest.map(|describe| describe(tried)).transpose()?;
        let plan = Self::of(
            job,
            chosen.name,
            chosen.capabilities.root_fs,
            chosen.guarantees,
            chosen.result,
        );
        Ok(Self { manifest, ..plan })
    }

    fn of(
        job: Job,
        backend: String,
        root_fs: RootFs,
        guarantees: Guarantees,
        steps: Vec<String>,
    ) -> Self {
        let policy = job.policy();
        let variable = |verdict: &sandbox_env::Verdict| Variable {
            name: printable(&verdict.name),
            kept: verdict.kept,
            rule: verdict.reason.to_string(),
        };
        Self {
            schema: "sandbox-plan-v1",
            backend,
            preset: policy.preset().to_string(),
            workspace: job.workspace().map(printable),
            cwd: printable(job.cwd()),
            paths: paths(&job),
            network: Network {
                mode: policy.network_mode(),
                allow: policy.hosts().allowed().iter().map(ToString::to_string).collect(),
                deny: policy.hosts().denied().iter().map(ToString::to_string).collect(),
                unix_sockets: job.sockets.iter().map(printable).collect(),
                publish: policy.publish().to_vec(),
                requests: policy.requests().iter().map(ToString::to_string).collect(),
            },
            secrets: (policy.secrets().iter())
                .map(|secret| Secret {
                    name: secret.name().into(),
                    from: printable(secret.source().to_string()),
                    hosts: secret.hosts().iter().map(ToString::to_string).collect(),
                    headers: secret.headers().into(),
                })
                .collect(),
            environment: job.verdicts.iter().map(variable).collect(),
            home: job
                .variables()
                .get(std::ffi::OsStr::new("HOME"))
                .filter(|_| policy.preset() == Preset::Agent && !job.policy_sets("HOME"))
                .map(printable),
            configuration: configuration::lines(&job),
            limits: Limits {
                timeout: policy.timeout().map(format_duration),
                memory: policy.memory().map(format_size),
                cpus: policy.cpus(),
                pids: policy.pids(),
                max_output: policy.max_output().map(format_size),
            },
            checkpoint: policy.checkpoint(),
            stage: policy.stage().map(Into::into),
            guarantees,
            warnings: [&job.notices[..], &job.warnings].concat(),
            steps,
            manifest: None,
            job,
            root_fs,
        }
    }

    /// The backend that would run the command.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// How well the backend would enforce each guarantee of the policy.
    pub fn guarantees(&self) -> &Guarantees {
        &self.guarantees
    }

    /// The warnings that the report would contain before the command starts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The command and its policy, resolved against this host.
    pub fn job(&self) -> &Job {
        &self.job
    }
}

fn paths(job: &Job) -> Vec<PathLine> {
    let line = |path: &Path, access, rule: String| {
        let substitute = job.substitutes.get(&job.host_path_of(path));
        let reads_as = substitute
            .map(|it| if matches!(it, Substitute::Copy(_)) { "filtered" } else { "empty" });
        PathLine { path: printable(path), access, rule, reads_as }
    };
    let rule_for = |path: &Path| job.rules().decide(path).rule.map(ToString::to_string);
    let mut lines: Vec<_> = (job.regions.iter())
        .map(|it| line(&it.path, it.access, rule_for(&it.path).unwrap_or_default()))
        .collect();
    for mount in &job.bind_mounts {
        let shown = format!("mount of {}", printable(&mount.source));
        for (index, region) in mount.regions.iter().enumerate() {
            let rule =
                rule_for(&region.path).filter(|_| index > 0).unwrap_or_else(|| shown.clone());
            lines.push(line(&mount.target_of(&region.path), region.access, rule));
        }
    }
    lines
}
