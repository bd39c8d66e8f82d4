//! Checks a policy's bind mounts against this host, and applies the path rules to their contents.

use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Effective, Mount, PathRule, PathRules, Places, RuleKind, printable};

use super::path_rules::{self, Layer, with_path};
use super::symlinks::SymlinkResolver;
use super::{Region, rebase};
use crate::Error;

/// A bind mount whose source exists within the allowed mount roots.
pub(super) struct Source {
    pub path: PathBuf,
    /// The source as the policy wrote it, made absolute but with its symlinks unresolved.
    pub written: PathBuf,
    target: PathBuf,
    pub read_only: bool,
}

/// A host path that the command sees at another path.
#[derive(Clone, Debug)]
pub(crate) struct BindMount {
    pub source: PathBuf,
    pub target: PathBuf,
    /// The regions of the mount, as host paths, starting with the source itself. What is denied or
    /// protected under the source is denied or protected under the target too.
    pub regions: Vec<Region>,
}

impl BindMount {
    /// Maps a host path at or beneath the source to the path that the command sees.
    pub fn target_of(&self, path: &Path) -> PathBuf {
        rebase(path, &self.source, &self.target)
    }

    /// Maps a path at or beneath the target to its host path.
    pub fn source_of(&self, path: &Path) -> PathBuf {
        rebase(path, &self.target, &self.source)
    }
}

impl Source {
    /// Returns a rule that grants `path` the access that this mount grants.
    pub fn grant(&self, path: &Path) -> PathRule {
        let kind = if self.read_only { RuleKind::Read } else { RuleKind::Write };
        Layer::Granted.rule(path, kind, "filesystem.mounts")
    }

    /// Returns the restrictions on paths beneath the target, rewritten to apply to the source.
    pub fn rebase(&self, rules: &[PathRule]) -> Vec<PathRule> {
        let within = |rule: &&PathRule| {
            !rule.preset && !rule.kind.is_grant() && rule.path.starts_with(&self.target)
        };
        let rebased =
            |rule: &PathRule| with_path(rule, &rebase(&rule.path, &self.target, &self.path));
        rules.iter().filter(within).map(rebased).collect()
    }
}

/// Finds the source of each mount. It must lie within the mount roots both as written and with
/// symlinks resolved.
pub(super) fn sources(
    policy: &Effective,
    places: &Places,
    resolver: &mut SymlinkResolver,
) -> Result<Vec<Source>, Error> {
    if policy.mounts().is_empty() {
        return Ok(Vec::new());
    }
    let mut roots = places.workspaces.clone();
    for root in policy.mount_roots().iter().map(PathBuf::as_path).chain(policy.workspace()) {
        roots.push(places.absolute(root)?);
    }
    let real_roots: Vec<_> = roots.iter().map(|root| resolver.find(root).path).collect();
    let mut sources = Vec::new();
    for mount in policy.mounts() {
        let Mount { source: written, target, read_only, .. } = mount;
        // A `..` component is kept, so that `validate` refuses it.
        let has_dot_dot = written.components().any(|it| it == std::path::Component::ParentDir);
        let source = if has_dot_dot { written.clone() } else { places.absolute(written)? };
        Mount::new(&source, target, *read_only).validate(roots.iter().chain(&real_roots))?;
        let found = resolver.find(&source);
        let shown = printable(&source);
        if found.is_dir.is_none() {
            return Err(Error::policy(format!("the mount source {shown} does not exist")));
        }
        Mount::new(&found.path, target, *read_only).validate(&real_roots).map_err(|error| {
            Error::policy(format!("the mount source {shown} leads through a symlink: {error}"))
        })?;
        sources.push(Source {
            path: found.path,
            written: source,
            target: target.components().collect(),
            read_only: *read_only,
        });
    }
    // If two mounts have the same target, the one from the later policy layer wins.
    sources.reverse();
    sources.sort_by(|one, other| one.target.cmp(&other.target));
    sources.dedup_by(|one, other| one.target == other.target);
    Ok(sources)
}

pub(super) fn resolve(
    sources: Vec<Source>,
    rules: &PathRules,
    resolver: &mut SymlinkResolver,
) -> Result<Vec<BindMount>, Error> {
    sources.into_iter().map(|source| resolve_one(source, rules, resolver)).collect()
}

fn resolve_one(
    mount: Source,
    rules: &PathRules,
    resolver: &mut SymlinkResolver,
) -> Result<BindMount, Error> {
    let grant = mount.grant(&mount.path);
    let Source { path: source, mut target, read_only, .. } = mount;
    let max_access = if read_only { Access::Read } else { Access::Write };
    let related =
        |rule: &&PathRule| rule.path.starts_with(&source) || source.starts_with(&rule.path);
    // The sandbox's procfs replaces the host's only at `/proc`, so a bind mount must hide it.
    let processes = [Layer::Fixed.rule("/proc", RuleKind::Deny, "the sandbox's own /proc")];
    let own = rules.rules().iter().chain(&processes).filter(related);
    let own: PathRules = own.cloned().chain([grant]).collect();
    let decision = own.decide(&source);
    if let (Access::None, Some(rule)) = (decision.access, decision.rule) {
        let source = printable(&source);
        return Err(Error::policy(format!("the mount source {source} is hidden by {rule}")));
    }
    let is_dir = resolver.is_dir(&source) == Some(true);
    let mut regions = vec![Region { path: source.clone(), access: decision.access, is_dir }];
    let beneath = |region: &Region| region.path.starts_with(&source) && region.path != source;
    regions.extend(path_rules::regions(&own, resolver).into_iter().filter(beneath));
    regions.iter_mut().for_each(|region| region.access = region.access.min(max_access));

    let found = resolver.find(&target);
    if found.path.parent().is_some_and(|directory| rules.decide(directory).access != Access::None) {
        if found.is_dir != Some(is_dir) {
            return Err(Error::policy(format!(
                "the mount target {} is in a host directory, where the sandbox creates nothing; \
                 make a {} there, or choose a target elsewhere",
                printable(&target),
                if is_dir { "directory" } else { "file" }
            )));
        }
        target = found.path;
    }
    Ok(BindMount { source, target, regions })
}
