//! Resolves a policy's path rules against the files that exist on this host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_policy::{Access, Effective, PathRule, PathRules, Places, Preset, RuleKind};

use super::bind_mounts::Source;
use super::globs::{self, Listings};
use super::history::History;
use super::symlinks::{Resolution, SymlinkResolver};
use super::untrusted_symlinks::UntrustedSymlinks;
use super::{Region, TEMPORARY_DIRECTORIES};
use crate::Error;

/// The layers of the rules that the sandbox adds itself.
#[derive(Clone, Copy)]
pub(super) enum Layer {
    /// Rules that the sandbox applies under every policy.
    BuiltIn,
    /// Grants that other policy keys imply. Every deny rule overrides them.
    Granted,
    /// Protections that no rule overrides.
    Fixed,
}

impl Layer {
    pub fn rule(
        self,
        path: impl Into<PathBuf>,
        kind: RuleKind,
        why: impl Into<Arc<str>>,
    ) -> PathRule {
        PathRule::new(path, kind, u32::MAX - self as u32, why)
    }
}

pub(super) fn is_built_in(rule: &PathRule) -> bool {
    rule.layer == u32::MAX - Layer::BuiltIn as u32
}

/// Returns whether this is a preset's protection of a name, which a grant of that name lifts.
pub(crate) fn is_write_guard(rule: &PathRule) -> bool {
    rule.preset && rule.kind == RuleKind::DenyWrite
}

pub(super) fn with_path(rule: &PathRule, path: &Path) -> PathRule {
    let mut rule = rule.clone();
    rule.path = path.into();
    rule
}

pub(super) struct ResolvedRules {
    pub rules: PathRules,
    pub links: Vec<(PathBuf, PathBuf)>,
    pub protected_symlinks: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub granted_roots: BTreeSet<PathBuf>,
    pub unbound_rules: Vec<usize>,
    pub listings: Listings,
    /// By the index of a glob's rule, a path that would match if case were ignored.
    pub other_case: BTreeMap<usize, PathBuf>,
    /// The grants of a policy's own whose paths do not exist.
    pub absent_grants: Vec<PathRule>,
}

impl ResolvedRules {
    /// Adds rules whose paths are already resolved.
    #[cfg(unix)]
    pub fn with(mut self, more: Vec<PathRule>) -> Self {
        if !more.is_empty() {
            self.rules = self.rules.into_rules().into_iter().chain(more).collect();
        }
        self
    }
}

pub(super) fn bind(
    policy: &Effective,
    places: &Places,
    mut written: Vec<PathRule>,
    sources: &[Source],
    history: &History,
    resolver: &mut SymlinkResolver,
) -> Result<ResolvedRules, Error> {
    let at_sources: Vec<_> = sources.iter().flat_map(|source| source.rebase(&written)).collect();
    written.extend(at_sources);
    written.extend(built_in(policy, &written));
    let (grants, restrictions): (Vec<_>, Vec<_>) =
        written.into_iter().partition(|it| it.kind.is_grant());

    let (mut links, mut warnings, mut absent_grants) = (Vec::new(), Vec::new(), Vec::new());
    let existing = existing(grants, resolver, &mut absent_grants);
    let writable = existing.iter().filter(|(rule, _)| rule.kind == RuleKind::Write);
    let mounted = sources.iter().filter(|it| !it.read_only).map(|it| &it.path);
    let writable = writable.map(|(_, found)| &found.path).chain(mounted).chain(&places.workspaces);
    let untrusted = UntrustedSymlinks {
        writable: writable.cloned().collect(),
        restrictions: &restrictions,
        grants: &existing,
        history,
    };
    check_other_grants(policy, places, sources, &untrusted, resolver)?;
    let checks: Vec<_> =
        existing.iter().map(|it| untrusted.check(&it.0, &it.1, resolver)).collect();
    let mut grants = Vec::new();
    for ((mut rule, found), checked) in existing.into_iter().zip(checks) {
        // A toolchain is never the whole home directory, whoever made the symlink.
        let holds_home = || places.home.as_ref().is_some_and(|home| home.starts_with(&found.path));
        match checked {
            Err(refusal) if rule.preset => {
                warnings.push(format!("a grant is left out: {refusal}"));
                continue;
            }
            Ok(()) if rule.preset && !found.links.is_empty() && holds_home() => continue,
            checked => checked?,
        }
        rule.path = found.path;
        links.extend(found.links);
        grants.push(rule);
    }

    let roots = grants.iter().map(|rule| &rule.path).chain(sources.iter().map(|it| &it.path));
    let mut binder = Restrictions {
        granted_roots: roots.cloned().collect(),
        unbound_rules: Vec::new(),
        rules: grants,
        links: Vec::new(),
        resolver,
    };
    restrictions.into_iter().for_each(|rule| binder.bind(rule));
    let (other_case, listings) = binder.expand_globs();
    let Restrictions { rules, links: guarded, granted_roots, unbound_rules, .. } = binder;

    // `/var/run` and `/tmp` may be symlinks themselves, and must point where they do on the host.
    let (built_in, guarded): (Vec<_>, Vec<_>) =
        guarded.into_iter().partition(|(built_in, _)| *built_in);
    links.extend(built_in.into_iter().map(|(_, link)| link));
    let protected_symlinks = guarded.into_iter().map(|(_, (link, _))| link).collect();
    Ok(ResolvedRules {
        rules: rules.into_iter().collect(),
        links,
        protected_symlinks,
        warnings,
        granted_roots,
        unbound_rules,
        listings,
        other_case,
        absent_grants,
    })
}

/// Returns a region for each existing path at which these rules change the access.
pub(super) fn regions(rules: &PathRules, resolver: &SymlinkResolver) -> Vec<Region> {
    // `/proc/self` leads to the caller's own process, which the command does not see.
    let existing = |(path, access): (PathBuf, Access)| {
        if path.starts_with("/proc") && path.starts_with(format!("/proc/{}", std::process::id())) {
            return None;
        }
        Some(Region { is_dir: resolver.is_dir(&path)?, path, access })
    };
    rules.boundaries().into_iter().filter_map(existing).collect()
}

fn built_in(policy: &Effective, written: &[PathRule]) -> Vec<PathRule> {
    let guard = |path: &str, why: &'static str| {
        let mut rule = Layer::BuiltIn.rule(path, RuleKind::Deny, why);
        rule.guard = true;
        rule
    };
    let writable = |path: &str| {
        written.iter().any(|it| it.kind == RuleKind::Write && Path::new(path).starts_with(&it.path))
    };
    let private = TEMPORARY_DIRECTORIES.iter().filter(|directory| !writable(directory));
    let mut rules: Vec<_> =
        private.map(|it| guard(it, "temporary directories are private")).collect();
    rules.push(guard("/dev", "/dev holds only harmless devices"));
    if policy.preset() != Preset::Unconfined {
        rules.extend(["/run", "/var/run"].map(|it| guard(it, "the host's sockets are hidden")));
    }
    if cfg!(target_os = "linux") {
        rules.push(Layer::BuiltIn.rule("/proc", RuleKind::Read, "the sandbox's own /proc"));
        let kernel =
            |path| Layer::BuiltIn.rule(path, RuleKind::DenyWrite, "the kernel is read-only");
        rules.extend(["/proc", "/sys"].map(kernel));
    }
    // These are often symlinks into `/run` or `/mnt`, which are hidden.
    let etc = if cfg!(target_os = "macos") { "/private/etc" } else { "/etc" };
    if let Some(system) = written.iter().find(|it| it.preset && it.path == Path::new(etc)) {
        let files = ["/etc/resolv.conf", "/etc/hosts", "/etc/localtime"];
        rules.extend(files.map(|file| with_path(system, file.as_ref())));
    }
    // A symlink in the path of a policy file is protected too, or the next run could read a
    // different file.
    let names = policy.file_names().iter().filter_map(|name| std::path::absolute(name).ok());
    let names = names.filter(|name| !policy.files().contains(name));
    let files = policy.files().iter().cloned().chain(names);
    rules.extend(files.map(|it| Layer::Fixed.rule(it, RuleKind::DenyWrite, "a policy file")));
    rules
}

/// Returns the grants whose paths exist, each with its resolved path.
fn existing(
    grants: Vec<PathRule>,
    resolver: &mut SymlinkResolver,
    absent: &mut Vec<PathRule>,
) -> Vec<(PathRule, Resolution)> {
    let mut existing = Vec::new();
    for rule in grants {
        match resolver.find(&rule.path) {
            found if found.is_dir.is_some() => existing.push((rule, found)),
            _ if rule.preset || is_built_in(&rule) => {}
            _ => absent.push(rule),
        }
    }
    existing
}

/// Checks workspace roots, mount roots and mount sources for untrusted symlinks. They grant access
/// too, although they are not path rules.
fn check_other_grants(
    policy: &Effective,
    places: &Places,
    sources: &[Source],
    untrusted: &UntrustedSymlinks<'_>,
    resolver: &mut SymlinkResolver,
) -> Result<(), Error> {
    let mount_roots = if sources.is_empty() { &[] } else { policy.mount_roots() };
    let is_read_only = sources.iter().all(|source| source.read_only);
    let mount_kind = if is_read_only { RuleKind::Read } else { RuleKind::Write };
    for (roots, kind, key) in [
        (policy.workspace_roots(), RuleKind::Write, "filesystem.workspace_roots"),
        (mount_roots, mount_kind, "filesystem.mount_roots"),
    ] {
        for root in roots {
            let grant = Layer::Granted.rule(places.absolute(root)?, kind, key);
            untrusted.check(&grant, &resolver.find(&grant.path), resolver)?;
        }
    }
    // A source's symlink may point outside its directory, since it must still end within a root.
    sources.iter().try_for_each(|source| {
        let grant = source.grant(&source.written);
        untrusted.check_overrides_nothing(&grant, &resolver.find(&grant.path), resolver)
    })
}

struct Restrictions<'a> {
    rules: Vec<PathRule>,
    /// The symlinks in the rules' paths, each with whether its rule is built in.
    links: Vec<(bool, (PathBuf, PathBuf))>,
    granted_roots: BTreeSet<PathBuf>,
    unbound_rules: Vec<usize>,
    resolver: &'a mut SymlinkResolver,
}

impl Restrictions<'_> {
    fn bind(&mut self, mut rule: PathRule) {
        let found = self.resolver.find(&rule.path);
        self.links.extend(found.links.into_iter().map(|link| (is_built_in(&rule), link)));
        rule.path = found.path;
        if let Some(directory) = found.blocked_at {
            // A command that owns an unsearchable directory could make it searchable again, so the
            // rule covers the whole directory.
            let mut wider = rule.clone();
            (wider.path, wider.glob) = (directory, None);
            self.rules.push(wider);
        }
        if rule.glob.is_some() || found.is_dir.is_none() && self.could_be_created(&rule) {
            self.unbound_rules.push(self.rules.len());
        }
        self.rules.push(rule);
    }

    /// Adds a rule for each match of a glob, and returns the paths that differ from one in case, and
    /// the directories that were listed.
    fn expand_globs(&mut self) -> (BTreeMap<usize, PathBuf>, Listings) {
        let found = globs::expand(&self.rules, &self.granted_roots, &self.resolver.stage, None);
        for matched in found.matches {
            let mut literal = self.rules[matched.rule].clone();
            (literal.path, literal.glob) = (matched.path, None);
            match matched.is_dir {
                Some(is_dir) => {
                    self.resolver.cache_file_type(&literal.path, is_dir);
                    self.rules.push(literal);
                }
                None => self.bind(literal),
            }
        }
        (found.other_case, found.listings)
    }

    /// Most of a preset's restrictions are in the hidden home directory, where the command cannot
    /// create files.
    fn could_be_created(&self, rule: &PathRule) -> bool {
        // Comparing bytes is fast, and a false match only causes an extra check after the run.
        let path = rule.path.as_os_str().as_encoded_bytes();
        let within = |root: &PathBuf| path.starts_with(root.as_os_str().as_encoded_bytes());
        !rule.preset || self.granted_roots.iter().any(within)
    }
}
