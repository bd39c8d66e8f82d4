//! Holds a resolved job to the operator's policy.
//!
//! `sandbox-policy` has already bounded the settings that need no host. [`enforce`] is the last step
//! of resolving, so it also sees what a preset, learning or any other step has added.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sandbox_policy::internal::operator_workspace;
use sandbox_policy::{
    Access, Effective, Guarantee, PathRule, PathRules, Places, RuleKind, printable,
};

use super::locations::{self, Locations, too_wide};
use super::path_rules::Layer;
use super::symlinks::SymlinkResolver;
use super::{Job, Region};
use crate::model::RootFs;
use crate::{Error, ErrorKind, Level};

/// This is added to the layer of a rule that the caller has moved.
const MOVED_LAYERS: u32 = 1 << 30;

/// What the operator's policy asks of a backend, besides its guarantees.
#[derive(Default)]
pub(crate) struct OperatorDemands {
    /// The operator's restrictions on paths that do not exist, and that the command could create.
    pub absent: Vec<PathRule>,
    /// A path that the caller has added to the operator's grants, and that may hold a socket.
    socket_grant: Option<PathBuf>,
}

/// What the caller has chosen as workspaces, and what a run has without that choice.
#[derive(Default)]
pub(super) struct Anchor {
    workspace: Option<PathBuf>,
    roots: Vec<PathBuf>,
}

/// Keeps the operator's relative rules where they are when the caller names no workspace and no
/// home directory. They apply at the caller's too, where a grant lifts no rule that stayed in place.
pub(super) fn anchor(
    policy: &Effective,
    found: &Locations,
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
) -> Result<Anchor, Error> {
    if !policy.operator_needs(Guarantee::UnixSockets) && !rules.iter().any(PathRule::is_operators) {
        return Ok(Anchor::default());
    }
    let (places, has_workspace) = default_places(policy, found, resolver)?;
    let workspace = has_workspace.then(|| places.base.clone());
    let anchor = Anchor { workspace, roots: places.workspaces.clone() };
    if places == found.places {
        return Ok(anchor);
    }
    let key =
        |it: &PathRule| (it.path.clone(), it.layer, it.written().map(Path::to_owned), it.kind);
    let mut anchored = policy.path_rules(&places)?.into_rules();
    anchored.retain(PathRule::is_operators);
    let in_place: HashSet<_> = anchored.iter().map(key).collect();
    let present: HashSet<_> = rules.iter().map(key).collect();
    for rule in rules.iter_mut().filter(|it| it.is_operators() && !in_place.contains(&key(it))) {
        rule.layer += MOVED_LAYERS;
    }
    let is_relative = |entry: &Path| entry.is_relative() && !entry.starts_with("~");
    rules.extend(anchored.into_iter().filter(|rule| {
        !rule.kind.is_grant()
            && !present.contains(&key(rule))
            && (has_workspace || !rule.written().is_some_and(is_relative))
    }));
    Ok(anchor)
}

/// Returns the places of a run whose caller names none, and whether their base is a workspace.
fn default_places(
    policy: &Effective,
    found: &Locations,
    resolver: &mut SymlinkResolver,
) -> Result<(Places, bool), Error> {
    let mut places = found.places.clone();
    let home = std::env::home_dir().filter(|it| it.is_absolute() && it.parent().is_some());
    places.home = home.map(|home| resolver.find(&home).path).or(places.home);
    places.base.clone_from(&found.current);
    if let Some(workspace) = operator_workspace(policy) {
        places.base = resolver.find(&places.absolute(workspace)?).path;
    }
    let has_workspace = operator_workspace(policy).is_some()
        || too_wide(&places.base, places.home.as_deref()).is_none();
    Ok((places, has_workspace))
}

/// Refuses a job that gives more than the operator allows, and notes what its backend must do.
pub(super) fn enforce(
    job: &mut Job,
    anchor: &Anchor,
    resolver: &SymlinkResolver,
) -> Result<(), Error> {
    if job.policy.operator_needs(Guarantee::UnixSockets) {
        job.operator.socket_grant = socket_grant(job, anchor, resolver);
    }
    let own = || job.rules.rules().iter().filter(|rule| rule.is_operators());
    let restrictions = || own().filter(|rule| !rule.kind.is_grant());
    if restrictions().next().is_none() {
        return Ok(());
    }
    let everything = Layer::Granted.rule("/", RuleKind::Write, "");
    let ceiling: PathRules = own().cloned().chain([everything]).collect();
    for region in job.regions.iter().chain(job.bind_mounts.iter().flat_map(|it| &it.regions)) {
        let decision = ceiling.decide(&region.path);
        if let Some(rule) = decision.rule.filter(|_| region.access > decision.access) {
            return Err(cannot_keep(rule, &format!("{} is granted", printable(&region.path))));
        }
        if exposes_disk(job, region) {
            return Err(Error::policy(format!(
                "the operator's policy restricts files, which a disk's device would expose; grant \
                 the devices that the command needs in place of {}",
                printable(&region.path)
            )));
        }
    }
    let mut absent = Vec::new();
    for rule in restrictions() {
        let in_kernel = ["/proc", "/sys"].iter().any(|it| rule.path.starts_with(it));
        if job.root_fs == RootFs::Image
            && in_kernel
            && rule.kind == RuleKind::Deny
            && job.policy.operator_needs(Guarantee::FsRead)
        {
            return Err(cannot_keep(rule, "a container has its own /proc and /sys"));
        }
        if rule.glob.is_none()
            && resolver.is_dir(&rule.path).is_none()
            && ceiling.decide(&rule.path).access < Access::Write
            && is_writable_anywhere(job, &rule.path)
        {
            absent.push(rule.clone());
        }
    }
    job.operator.absent = absent;
    Ok(())
}

/// Refuses a path that the runner is to write, if it is a file of `operator` or one that it restricts.
/// A restricted directory is a good place for reports, so a file can be added to one, and a report in
/// it replaced.
///
/// # Errors
/// The error names the rule.
pub fn check_operator_allows_writing(operator: &Effective, path: &Path) -> Result<(), Error> {
    let resolver = &mut SymlinkResolver::default();
    let found =
        locations::find(operator, RootFs::Unconfined, BTreeMap::new(), None, None, resolver);
    let (Ok(found), Ok(path)) = (found, std::path::absolute(path)) else { return Ok(()) };
    let (rules, target) = (ceiling_at(operator, &found, resolver)?, resolver.find(&path).path);
    let decision = rules.decide(&target);
    let is_allowed = |rule: &PathRule| {
        let is_named = rule.path == target || rule.glob.is_some();
        decision.access == Access::Write
            || target.starts_with("/proc")
            || !is_named && holds_only_output(&target)
    };
    match decision.rule.filter(|rule| !is_allowed(rule)) {
        Some(rule) => Err(Error::new(
            ErrorKind::InvalidArgument,
            format!(
                "cannot write {}, because of the operator's {rule}; name another file",
                printable(path)
            ),
        )),
        None => Ok(()),
    }
}

/// Returns rules that allow all that the operator's part of `policy` does not restrict.
#[cfg(all(unix, feature = "changes"))]
pub(crate) fn ceiling(policy: &Effective) -> Result<PathRules, Error> {
    let resolver = &mut SymlinkResolver::default();
    let found = locations::find(policy, RootFs::Unconfined, BTreeMap::new(), None, None, resolver)?;
    ceiling_at(policy, &found, resolver)
}

fn ceiling_at(
    policy: &Effective,
    found: &Locations,
    resolver: &mut SymlinkResolver,
) -> Result<PathRules, Error> {
    let mut rules = policy.path_rules(&found.places)?.into_rules();
    anchor(policy, found, resolver, &mut rules)?;
    rules.retain(PathRule::is_operators);
    let files = policy.files().iter().chain(policy.file_names());
    let files = files.filter_map(|file| std::path::absolute(file).ok());
    rules.extend(files.map(|it| Layer::Fixed.rule(it, RuleKind::DenyWrite, "own policy file")));
    rules.iter_mut().for_each(|rule| rule.path = resolver.find(&rule.path).path);
    rules.push(Layer::Granted.rule("/", RuleKind::Write, ""));
    Ok(rules.into_iter().collect())
}

/// Whether the path is absent, a stream, or an earlier report.
fn holds_only_output(path: &Path) -> bool {
    let mut start = String::new();
    !path.is_file()
        || File::open(path).and_then(|file| file.take(40).read_to_string(&mut start)).is_ok()
            && start.contains("\"schema\": \"sandbox-report-")
}

fn cannot_keep(rule: &PathRule, why: &str) -> Error {
    let message = format!(
        "the operator's {rule} cannot be kept, since {why}; use another backend or other grants"
    );
    Error::new(ErrorKind::Unenforceable, message)
}

/// Whether the command can write a host path, at that path or through a mount.
fn is_writable_anywhere(job: &Job, path: &Path) -> bool {
    let mounts = job.bind_mounts.iter().filter(|mount| path.starts_with(&mount.source));
    let mut spellings = mounts.map(|mount| mount.target_of(path)).chain([path.to_owned()]);
    spellings.any(|it| job.host_path_of(&it) == path && job.enforced_access(&it) == Access::Write)
}

/// Whether the caller has granted all of `/dev`, or a block device in it.
fn exposes_disk(job: &Job, region: &Region) -> bool {
    #[cfg(unix)]
    let is_disk = |path: &Path| {
        path.metadata()
            .is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_block_device(&it.file_type()))
    };
    #[cfg(not(unix))]
    let is_disk = |_: &Path| false;
    let is_granted =
        |rule: &PathRule| rule.is_operators() && rule.kind.is_grant() && rule.path == region.path;
    region.access != Access::None
        && region.path.starts_with("/dev")
        && job.policy.operator_needs(Guarantee::FsWrite)
        && (region.path == Path::new("/dev") || is_disk(&region.path))
        && !job.rules.rules().iter().any(is_granted)
}

/// Finds a directory or socket outside the workspace that is visible by the caller's choice.
fn socket_grant(job: &Job, anchor: &Anchor, resolver: &SymlinkResolver) -> Option<PathBuf> {
    let grants = || job.rules.rules().iter().filter(|rule| rule.kind.is_grant());
    let is_usual_place = |path: &Path| path.parent().is_none() || path.starts_with("/run");
    let is_chosen = |rule: &PathRule| {
        rule.written().is_some() || is_usual_place(&rule.path) || anchor.roots.contains(&rule.path)
    };
    let expected =
        grants().filter(|it| it.is_operators() && it.layer < MOVED_LAYERS || !is_chosen(it));
    let expected = expected.map(|it| &it.path).chain(&anchor.workspace).chain(&job.scratch);
    let expected: Vec<_> = expected.chain(&job.sockets).collect();
    let mounted = job.bind_mounts.iter().map(|mount| &mount.source);
    let mut paths = grants().map(|it| &it.path).chain(mounted);
    let may_hold_socket = |path: &Path| resolver.is_dir(path) == Some(true) || !path.is_file();
    paths
        .find(|path| !expected.iter().any(|it| path.starts_with(it)) && may_hold_socket(path))
        .cloned()
}

impl Job {
    /// Says why the operator's policy cannot accept a guarantee at this level, if it cannot.
    pub(crate) fn operator_objection(&self, guarantee: Guarantee, level: Level) -> Option<String> {
        if !self.policy.operator_needs(guarantee) {
            return None;
        }
        match (level, guarantee, &self.operator.socket_grant) {
            (Level::Missing, ..) => Some("the operator's policy depends on it".into()),
            (Level::Approximate, Guarantee::UnixSockets, Some(path)) => Some(format!(
                "the operator's policy depends on it, and does not grant {}; drop that grant, or \
                 use `--backend landlock`",
                printable(path)
            )),
            _ => None,
        }
    }

    /// Says which `deny_write` of the operator's needs a backend that can restrict an absent path.
    pub(crate) fn operator_needs_absent_path(&self) -> Option<String> {
        let rule = self.operator.absent.iter().find(|rule| rule.kind == RuleKind::DenyWrite)?;
        self.policy.operator_needs(Guarantee::FsCarveOuts).then(|| {
            format!(
                "the operator's {rule} cannot be kept, since {} does not exist and the command \
                 could create it; create it first, or use `--backend landlock`",
                printable(&rule.path)
            )
        })
    }
}
