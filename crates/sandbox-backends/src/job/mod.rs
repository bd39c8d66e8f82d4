//! A command and its policy, resolved against this host: what exists, and where links lead.

mod aftermath;
#[cfg(unix)]
mod caches;
#[cfg(unix)]
mod git;
mod globs;
#[cfg(feature = "learn")]
mod lifted;
mod lookup;
mod mounts;
mod places;
mod planted;
mod program;
mod rules;
mod temporary;
mod view;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use sandbox_env::Verdict;
use sandbox_policy::{Access, Effective, Guarantee, NetworkMode, PathRules, Preset, RuleKind};

use crate::{Backend, Error, Exit, Observer, Request};
use aftermath::Aftermath;
use lookup::Lookup;
pub(crate) use mounts::MountView;
pub(crate) use program::shell_word;
pub(crate) use rules::TEMPORARY_FOLDERS;
pub(crate) use temporary::TemporaryFolder;
pub(crate) use view::{Entry, NO_RULE, Way, flag};

/// A command and its policy, resolved against this host. Its paths are absolute and hold no link.
pub struct Job {
    policy: Effective,
    program: OsString,
    args: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
    workspace: Option<PathBuf>,
    cwd: PathBuf,
    rules: PathRules,
    scratch: Option<TemporaryFolder>,
    aftermath: Aftermath,
    #[cfg(unix)]
    repositories: Vec<git::Repository>,
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) home: Option<PathBuf>,
    /// Each existing path whose access differs from its folder's, parents first.
    pub(crate) regions: Vec<Region>,
    /// The links on the way to what is granted, each with its text.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// The links on the way to what is denied or protected. They must stay as they are.
    pub(crate) guarded_links: Vec<PathBuf>,
    /// By target, parents first.
    pub(crate) mounts: Vec<MountView>,
    /// The host's Unix sockets that may be reached.
    pub(crate) sockets: Vec<PathBuf>,
    /// Set while a policy is being learnt, for which confinement is lifted.
    #[cfg(feature = "learn")]
    pub(crate) recorder: Option<std::sync::Arc<crate::learn::Recorder>>,
    /// For the report.
    pub(crate) warnings: Vec<String>,
    /// For the report, and for the user at once.
    pub(crate) notices: Vec<String>,
    /// Made when a backend first asks, since only making them shows whether they can be had.
    #[cfg(target_os = "linux")]
    pub(crate) cgroups: std::sync::OnceLock<crate::linux::limits::Cgroups>,
    #[cfg(all(target_os = "linux", feature = "namespaces"))]
    pub(crate) head_start: std::sync::Mutex<Option<crate::linux::isolated::namespaces::HeadStart>>,
}

/// A path, and the access to all beneath it that no deeper region covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub path: PathBuf,
    pub access: Access,
    pub is_dir: bool,
}

impl Job {
    pub(crate) fn resolve(request: &Request) -> Result<Self, Error> {
        let policy = request.policy.clone();
        let parent: BTreeMap<_, _> = match &request.environment {
            Some(variables) => variables.iter().cloned().collect(),
            None => std::env::vars_os().collect(),
        };
        let filtered = sandbox_env::filter(parent.clone(), policy.env());
        let filtered = if uses_image(&policy) { filtered.for_image() } else { filtered };
        let verdicts = filtered.verdicts().to_vec();
        let mut variables = filtered.into_variables();
        program::check_text(&request.program, &request.args, &variables)?;

        let mut lookup = Lookup::default();
        let found = places::find(&policy, parent, &mut lookup)?;
        let mut written = policy.list_path_rules(&found.places)?;
        #[cfg(feature = "learn")]
        lifted::rules(request, &mut written);
        written.extend(places::path_variables(&policy, &found.places, &mut variables)?);
        let sockets = places::sockets(&policy, &found.places, &mut lookup, &mut written)?;
        #[cfg(unix)]
        let repositories = git::add_rules(&found.places.workspaces, &mut written);
        #[cfg(unix)]
        let cache = caches::open(&policy, &found.places, &mut lookup, &mut written);
        let sources = mounts::sources(&policy, &found.places, &mut lookup)?;
        let bound = rules::bind(&policy, &found.places, written, &sources, &mut lookup)?;
        let mounts = mounts::views(sources, &bound.rules, &mut lookup)?;

        let mut job = Self {
            program: request.program.clone(),
            args: request.args.clone(),
            variables,
            workspace: found.places.workspaces.first().cloned(),
            cwd: found.current.clone(),
            regions: rules::regions(&bound.rules, &lookup),
            rules: bound.rules,
            scratch: found.scratch,
            aftermath: bound.aftermath,
            #[cfg(unix)]
            repositories,
            verdicts,
            home: found.places.home.clone(),
            links: [found.links, bound.links].concat(),
            guarded_links: bound.guarded_links,
            mounts,
            sockets,
            #[cfg(feature = "learn")]
            recorder: request.recorder.clone(),
            warnings: bound.warnings,
            notices: found.notices.into_iter().chain(policy.notes().iter().cloned()).collect(),
            #[cfg(target_os = "linux")]
            cgroups: std::sync::OnceLock::new(),
            #[cfg(all(target_os = "linux", feature = "namespaces"))]
            head_start: std::sync::Mutex::default(),
            policy,
        };
        job.cwd = places::working_directory(&job, &found.places, &mut lookup)?;
        places::check_sockets(&job)?;
        #[cfg(unix)]
        for (name, path) in caches::variables(&job, &found.places, cache) {
            job.suggest(name, path);
        }
        job.point_variables_inside();
        if job.policy.image().is_some() && found.places.system {
            job.warnings.push("the image is not used; `--backend docker` or `podman` would".into());
        }
        #[cfg(feature = "learn")]
        lifted::finish(&mut job);
        Ok(job)
    }

    /// The policy, with its paths as written.
    pub fn policy(&self) -> &Effective {
        &self.policy
    }

    /// A path, or a name to look up on the command's `PATH`.
    pub fn program(&self) -> &OsStr {
        &self.program
    }

    /// The program's arguments.
    pub fn args(&self) -> &[OsString] {
        &self.args
    }

    /// All the variables of the command, when the backend of this name runs it.
    pub fn environment(&self, backend: &str) -> BTreeMap<OsString, OsString> {
        let mut variables = self.variables.clone();
        variables.insert("SANDBOX_BACKEND".into(), backend.into());
        variables
    }

    /// The workspace, if there is one.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// Where the command starts.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The rules for the host's paths, with links resolved and globs expanded.
    pub fn rules(&self) -> &PathRules {
        &self.rules
    }

    pub(crate) fn access(&self, path: &Path) -> Access {
        self.rules.decide(path).access
    }

    /// The new folder of the `scratch` preset.
    pub(crate) fn scratch(&self) -> Option<&Path> {
        self.scratch.as_ref().map(TemporaryFolder::path)
    }

    /// Whether the policy makes this promise at all.
    pub(crate) fn promises(&self, guarantee: Guarantee) -> bool {
        let policy = &self.policy;
        let confines = policy.preset() != Preset::Unconfined;
        let asked = || self.rules.rules().iter().filter(|rule| !rules::is_built_in(rule));
        match guarantee {
            // Hosts are seen only where they pass through the managed network.
            #[cfg(feature = "learn")]
            Guarantee::Network | Guarantee::UnixSockets if self.recorder.is_some() => {
                guarantee == Guarantee::Network
            }
            Guarantee::FsRead => confines || asked().any(|rule| rule.kind == RuleKind::Deny),
            Guarantee::FsWrite => confines || asked().any(|rule| !rule.kind.is_grant()),
            Guarantee::FsCarveOuts => self.carve_outs().next().is_some(),
            Guarantee::Mounts => !self.mounts.is_empty(),
            Guarantee::Network => {
                policy.network_mode() != NetworkMode::Open || !policy.hosts().is_unrestricted()
            }
            Guarantee::UnixSockets | Guarantee::Processes => confines,
            Guarantee::Timeout => policy.timeout().is_some(),
            Guarantee::Memory => policy.memory().is_some(),
            Guarantee::Cpus => policy.cpus().is_some(),
            Guarantee::Pids => policy.pids().is_some(),
            _ => true,
        }
    }

    /// The regions with less access than the folder that holds them.
    pub(crate) fn carve_outs(&self) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(|region| {
            region.path.parent().is_some_and(|folder| self.access(folder) > region.access)
                && !self.rules.decide(&region.path).rule.is_some_and(rules::is_built_in)
        })
    }

    /// Naming the `host` backend waives confinement, though not mounts, limits or the clean-up.
    pub(crate) fn waives_by_name(&self, backend: &dyn Backend, guarantee: Guarantee) -> bool {
        use Guarantee::{FsCarveOuts, FsRead, FsWrite, Network, Processes, UnixSockets};
        backend.name() == "host"
            && crate::select::proper_name(self.policy.backend()) == Ok(Some("host"))
            && matches!(
                guarantee,
                FsRead | FsWrite | FsCarveOuts | Network | UnixSockets | Processes
            )
    }

    /// Once the tree is gone: says what it left behind that the user should know of.
    pub(crate) fn finish(&self, _exit: &Exit, observer: &Observer) {
        #[cfg(unix)]
        self.repositories.iter().for_each(|repository| repository.inspect(self, _exit, observer));
        self.aftermath.inspect(self, observer);
    }

    fn point_variables_inside(&mut self) {
        let unusable = |folder: &OsString| self.access(Path::new(folder)) != Access::Write;
        if self.variables.get(OsStr::new("TMPDIR")).is_some_and(unusable) && !self.sets("TMPDIR") {
            self.variables.remove(OsStr::new("TMPDIR"));
        }
        if let Some(scratch) = self.scratch().map(Path::to_owned) {
            ["HOME", "TMPDIR"].into_iter().for_each(|name| self.suggest(name, scratch.clone()));
        }
        match &self.workspace {
            Some(workspace) => self.variables.insert("SANDBOX_WORKSPACE".into(), workspace.into()),
            // An outer sandbox's would mislead.
            None => self.variables.remove(OsStr::new("SANDBOX_WORKSPACE")),
        };
    }

    /// Sets a variable, unless the policy does.
    fn suggest(&mut self, name: &str, path: PathBuf) {
        if !self.sets(name) {
            self.variables.insert(name.into(), path.into());
        }
    }

    fn sets(&self, name: &str) -> bool {
        self.policy.env().set.contains_key(OsStr::new(name))
    }
}

/// Whether an image supplies the system, in place of the host.
fn uses_image(policy: &Effective) -> bool {
    matches!(policy.backend(), "docker" | "podman")
}

// Arguments and variables may be secret.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("program", &self.program).finish_non_exhaustive()
    }
}
