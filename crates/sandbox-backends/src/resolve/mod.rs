//! Resolves a command and its policy against this host: what exists, and where symlinks lead.
//!
//! This layer only reads. It chooses the paths of the directories that a run needs, and `workspace`
//! creates them.

#[cfg(unix)]
mod agent;
mod bind_mounts;
#[cfg(unix)]
pub(crate) mod caches;
#[cfg(unix)]
mod devices;
#[cfg(unix)]
pub(crate) mod dotenv;
#[cfg(unix)]
pub(crate) mod fields;
#[cfg(unix)]
pub(crate) mod files;
#[cfg(unix)]
pub(crate) mod git;
#[cfg(unix)]
pub(crate) mod git_config_copies;
pub(crate) mod globs;
#[cfg(unix)]
mod hard_links;
pub(crate) mod history;
#[cfg(unix)]
pub(crate) mod home;
mod ineffective_rules;
#[cfg(unix)]
mod install_targets;
#[cfg_attr(not(all(unix, feature = "secrets")), path = "no_interception.rs")]
pub(crate) mod interception;
mod job;
mod learning;
mod locations;
pub(crate) mod mount_plan;
mod operator;
mod path_access;
mod path_rules;
#[cfg(unix)]
pub(crate) mod pool;
mod program;
mod promises;
#[cfg(unix)]
pub(crate) mod redirected;
#[cfg(unix)]
mod repository_top;
#[cfg(unix)]
mod socket_identity;
pub(crate) mod stage;
#[cfg(unix)]
pub(crate) mod stamp;
pub(crate) mod state;
mod substitutes;
mod symlinks;
pub(crate) mod temporary;
mod trusted_path;
mod untrusted_symlinks;
#[cfg(unix)]
pub(crate) mod user_config;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Preset};

use crate::Error;
use crate::model::{Invocation, RootFs};
pub(crate) use bind_mounts::BindMount;
#[cfg(unix)]
pub(crate) use caches::Cache;
pub use job::Job;
pub(crate) use job::{Owner, Region};
use mount_plan::MountPlan;
#[cfg(all(unix, feature = "changes"))]
pub(crate) use operator::ceiling as operator_ceiling;
pub use operator::check_operator_allows_writing;
pub(crate) use path_access::{FileKind, ResolvedPath, access_among};
#[cfg(unix)]
pub(crate) use path_rules::is_write_guard;
pub(crate) use program::{Program, check_strings};
pub(crate) use promises::intercepts;
pub(crate) use stage::StageView;
pub(crate) use substitutes::Substitute;
use symlinks::SymlinkResolver;
pub(crate) use temporary::TEMPORARY_DIRECTORIES;
pub use trusted_path::{trusted_path, was_writable};

/// A directory with a longer path is not searched, since a path in it may be too long to mount.
const MAX_DIRECTORY_BYTES: usize = 3_000;

/// What a job depends on besides the invocation and the host.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    /// The kind of root filesystem that the policy's backend provides.
    pub root_fs: RootFs,
    /// Whether the workspace may have a persistent cache, and a home that does not exist yet.
    pub use_cache: bool,
    /// If a policy is learnt from this run, the job that the same command has when it is confined.
    pub learning_for: Option<&'a Job>,
    pub lifetime: Lifetime<'a>,
    /// A session's latest job, if processes that started under it live. Git's files are then protected
    /// as in that job, since git may be in the middle of making the others, which are checked instead.
    pub git_as_in: Option<&'a Job>,
    /// The stage to look at in place of the workspace. A session keeps that of its first job.
    pub stage: Option<&'a StageView>,
}

impl Options<'_> {
    pub fn of_run(root_fs: RootFs) -> Self {
        Self {
            root_fs,
            use_cache: true,
            learning_for: None,
            lifetime: Lifetime::Run,
            git_as_in: None,
            stage: None,
        }
    }

    pub fn without_cache(self) -> Self {
        Self { use_cache: false, ..self }
    }
}

/// What the job's sandbox is for.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime<'a> {
    Run,
    NewSession,
    /// A session that began with this job, whose directories it keeps.
    Session(&'a Job),
    /// A run that is one command of such a session, where that has no fork server.
    Command(&'a Job),
}

impl<'a> Lifetime<'a> {
    fn first_job(self) -> Option<&'a Job> {
        if let Self::Session(first) | Self::Command(first) = self { Some(first) } else { None }
    }
}

/// Returns the workspace that a job would have, and the state directory if that exists.
pub(crate) fn locate(
    invocation: Invocation<'_>,
) -> Result<(Option<PathBuf>, Option<PathBuf>), Error> {
    let (variables, resolver) = (parent_variables(invocation), &mut SymlinkResolver::default());
    let Invocation { policy, directory, .. } = invocation;
    let found = locations::find(policy, RootFs::Filtered, variables, directory, None, resolver)?;
    let workspace = found.places.workspaces.into_iter().next().filter(|_| found.scratch.is_none());
    Ok((workspace, found.state.filter(|it| it.exists).map(|it| it.path)))
}

fn parent_variables(invocation: Invocation<'_>) -> BTreeMap<OsString, OsString> {
    match invocation.environment {
        Some(variables) => variables.iter().cloned().collect(),
        None => std::env::vars_os().collect(),
    }
}

pub(crate) fn resolve(invocation: Invocation<'_>, options: Options<'_>) -> Result<Job, Error> {
    let (policy, root_fs, parent) =
        (invocation.policy, options.root_fs, parent_variables(invocation));
    let filtered = sandbox_env::filter(parent.clone(), policy.env());
    let filtered = if root_fs == RootFs::Image { filtered.for_image() } else { filtered };
    let mut verdicts = filtered.verdicts().to_vec();
    let mut variables = filtered.into_variables();
    check_strings(invocation.program, invocation.args, &variables)?;

    let first = options.lifetime.first_job();
    let stage = first.map(|it| &it.stage).or(options.stage).cloned().unwrap_or_default();
    let resolver = &mut SymlinkResolver::for_policy(stage.clone());
    let mut found =
        locations::find(policy, root_fs, parent, invocation.directory, first, resolver)?;
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut notices = std::mem::take(&mut found.notices);
    let places = &found.places;
    let mut written = policy.path_rules(places)?.into_rules();
    let anchor = operator::anchor(policy, &found, resolver, &mut written)?;
    let (earlier, environment) = (first.or(options.learning_for), (&mut variables, &mut verdicts));
    let interception =
        interception::plan(policy, &found, earlier, environment, resolver, &mut written)?;
    if options.learning_for.is_some() {
        learning::grant_everything(&mut written);
    }
    let confines = root_fs != RootFs::Unconfined
        && options.learning_for.is_none()
        && policy.preset() != Preset::Unconfined;
    #[cfg(unix)]
    let user_config = confines.then(|| {
        let environment =
            user_config::Environment { variables: &mut variables, verdicts: &mut verdicts };
        user_config::plan(policy, root_fs, &found, environment, resolver, &mut written)
    });
    #[cfg(unix)]
    let (private_home, dotenv) = (confines && policy.preset() == Preset::Agent)
        .then(|| agent::add_rules(&found, resolver, &mut written, &mut notices))
        .transpose()?
        .unzip();
    #[cfg(unix)]
    let grants = redirected::grants(&written, private_home.is_some());
    written.extend(locations::path_variables(policy, &found, &mut variables)?);
    let sockets = locations::sockets(policy, places, resolver, &mut written)?;
    let sources = bind_mounts::sources(policy, places, resolver)?;
    #[cfg(unix)]
    let git = git::add_rules(policy, options, &found, &sources, resolver, &mut written)?;
    #[cfg(unix)]
    let cache = (options.use_cache && caches::applies(policy, root_fs))
        .then(|| caches::plan(policy, places, &found.history, resolver, &mut written))
        .flatten();
    #[cfg(unix)]
    git_config_copies::grant_outer_copies(&mut written, resolver);
    #[cfg(unix)]
    let private_home = private_home.filter(|home| home.exists || options.use_cache);
    #[cfg(unix)]
    written.extend(private_home.iter().map(|home| home.grant(resolver)));
    #[cfg(unix)]
    let devices = devices::grant(policy, places, resolver, &mut written, &mut notices)?;
    #[cfg(not(unix))]
    let devices = Vec::new();
    #[cfg(unix)]
    devices::pass_gpu_variables(policy, places, &mut variables, &mut verdicts);
    let mut missing_directories = Vec::new();
    if confines {
        written.extend(state::rules(found.state.as_ref(), places));
        #[cfg(unix)]
        missing_directories.extend(caches::protect_all(places, &sources, resolver, &mut written));
    }
    // Checkpoints are kept there, and a session may be asked for one at any time.
    let needs_state = root_fs != RootFs::Unconfined
        || policy.checkpoint()
        || !matches!(options.lifetime, Lifetime::Run);
    let state = found.state.filter(|state| state.exists || needs_state);
    missing_directories.extend(state.iter().filter(|it| !it.exists).map(|it| it.path.clone()));
    let bound = path_rules::bind(policy, places, written, &sources, &found.history, resolver)?;
    #[cfg(unix)]
    let (bound, other_names) = {
        let cache = cache.as_ref().map(|cache| &*cache.path);
        let mut found = hard_links::find_other_names(
            &bound.rules,
            &places.workspaces,
            &sources,
            cache,
            resolver,
        )?;
        (bound.with(std::mem::take(&mut found.rules)), found)
    };

    let mut job = Job {
        policy: policy.clone(),
        program: invocation.program.into(),
        args: invocation.args.into(),
        variables,
        verdicts,
        root_fs,
        workspace: places.workspaces.first().cloned(),
        started_in: found.current.clone(),
        cwd: found.current,
        home: places.home.clone(),
        scratch: found.scratch,
        stage,
        state: state.map(|state| state.path),
        history: found.history,
        missing_directories,
        #[cfg(unix)]
        cache,
        #[cfg(unix)]
        private_home,
        #[cfg(unix)]
        redirected: redirected::Redirected::default(),
        #[cfg(unix)]
        user_config: user_config.unwrap_or_default(),
        #[cfg(unix)]
        dotenv: dotenv.unwrap_or_default(),
        #[cfg(unix)]
        git,
        substitutes: BTreeMap::new(),
        interception,
        devices,
        bind_mounts: bind_mounts::resolve(sources, &bound.rules, resolver)?,
        regions: path_rules::regions(&bound.rules, resolver),
        rules: bound.rules,
        granted_roots: bound.granted_roots,
        unbound_rules: bound.unbound_rules,
        glob_listings: bound.listings,
        symlinks: [found.links, bound.links].concat(),
        protected_symlinks: bound.protected_symlinks,
        #[cfg(unix)]
        linked_files: other_names.files,
        sockets,
        #[cfg(unix)]
        socket_ids: Vec::new(),
        mounts: MountPlan::default(),
        operator: operator::OperatorDemands::default(),
        is_session: !matches!(options.lifetime, Lifetime::Run | Lifetime::Command(_)),
        is_learning: options.learning_for.is_some(),
        warnings: bound.warnings,
        notices: notices.into_iter().chain(policy.notes().iter().cloned()).collect(),
    };
    #[cfg(unix)]
    {
        job.protected_symlinks.extend_from_slice(&job.git.protected.symlinks);
        job.warnings.append(&mut job.git.protected.warnings);
        job.warnings.append(&mut job.user_config.warnings);
        job.notices.append(&mut job.user_config.notices);
    }
    job.cwd = match first {
        Some(first) => first.cwd.clone(),
        None => locations::working_directory(&job, places, resolver)?,
    };
    locations::check_sockets(&job)?;
    stage::check(&mut job)?;
    #[cfg(unix)]
    {
        state::check_mirror(&job)?;
        pool::check(&job, places)?;
        socket_identity::identify(&mut job, places, resolver)?;
        hard_links::separate(&mut job, &places.workspaces, resolver);
        job.notices.extend(other_names.notice);
        job.warnings.extend(other_names.warnings);
        job.warnings.extend(hard_links::warn_of_wider_runs(&job));
    }
    ineffective_rules::report_absent_grants(&mut job, &bound.absent_grants);
    ineffective_rules::report_restrictions(&mut job, places, &bound.other_case, resolver);
    substitutes::add(&mut job);
    job.mounts = MountPlan::new(&job);
    #[cfg(unix)]
    {
        caches::redirect_tools(&mut job, places);
        home::set_variables(&mut job)?;
        redirected::plan(&mut job, &grants, places, resolver);
    }
    set_sandbox_variables(&mut job);
    interception::finish(&mut job, invocation.asks_for_hosts);
    if policy.image().is_some() && root_fs != RootFs::Image {
        job.warnings.push("the image is not used; `--backend docker` or `podman` would".into());
    }
    if let Some(confined) = options.learning_for {
        learning::use_variables_of(&mut job, confined);
    }
    // This stays last, so that nothing can be added to the job after it.
    operator::enforce(&mut job, &anchor, resolver)?;
    Ok(job)
}

/// Sets `HOME`, `TMPDIR` and `SANDBOX_WORKSPACE` to directories that the command can use.
fn set_sandbox_variables(job: &mut Job) {
    let unusable = |directory: &OsString| job.access(Path::new(directory)) != Access::Write;
    let tmpdir = OsStr::new("TMPDIR");
    if job.variables.get(tmpdir).is_some_and(unusable) && !job.policy_sets("TMPDIR") {
        job.variables.remove(tmpdir);
    }
    if let Some(scratch) = job.scratch.clone() {
        ["HOME", "TMPDIR"].into_iter().for_each(|name| job.set_default(name, scratch.clone()));
    }
    match &job.workspace {
        Some(workspace) => job.variables.insert("SANDBOX_WORKSPACE".into(), workspace.into()),
        // The value that an outer sandbox set would mislead the command.
        None => job.variables.remove(OsStr::new("SANDBOX_WORKSPACE")),
    };
}

/// Returns the path without symlinks, and the directory of each symlink that was in it. Whoever can
/// write one of these controls what the path refers to.
pub(crate) fn controlling_places(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let found = SymlinkResolver::default().find(path);
    (found.path.clone(), found.places().map(Into::into).collect())
}

/// Returns whether the kernel provides this directory's contents, so that no search enters it.
pub(crate) fn is_kernel_directory(path: &Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes(), b"/proc" | b"/sys" | b"/dev")
}

/// Replaces the prefix `from` of `path` with `to`.
pub(crate) fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.components().chain(path.components().skip(from.components().count())).collect()
}
