//! What a job's policy says of the paths in its workspace.
//!
//! It is kept with each checkpoint and stage, because `diff`, `undo` and `stage apply` are given no policy.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_policy::internal::{Glob, deny_rules};
use sandbox_policy::{Access, Places, Preset, RuleKind};

use crate::resolve::fields::{self, Writer};
use crate::resolve::git::path_of;
use crate::resolve::{access_among, controlling_places, rebase};
use crate::{Error, ErrorKind, Job};

const FORMAT: &str = "sandbox-rules-v1";

/// Its paths are relative to the workspace.
#[derive(Default)]
pub(super) struct Rules {
    pub preset: Preset,
    /// The access that the sandbox enforces at and beneath each path.
    regions: HashMap<Vec<u8>, Access>,
    has_hidden_region: bool,
    /// The directories above the regions that can be read.
    leads_to_visible: HashSet<PathBuf>,
    /// The deny rules that a new file could match.
    denied: Vec<Pattern>,
    excluded: Vec<Pattern>,
    /// The paths that the policy grants by name.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The config files of git's whose harmless changes are merged.
    pub git_configs: Vec<PathBuf>,
}

/// A path with all that is beneath it, or a glob that starts there.
struct Pattern {
    /// This one is absolute, since a glob can start above the workspace.
    start: PathBuf,
    globs: Option<Vec<Glob>>,
    workspace: PathBuf,
}

impl Pattern {
    /// `written` is the glob as a policy has it, or else empty.
    fn new(workspace: &Path, start: &Path, written: &Path) -> Self {
        let mut places = Places::new(workspace);
        places.home = Some(workspace.into());
        let globs = || deny_rules(&places, written).into_iter().filter_map(|it| it.glob).collect();
        let globs = (!written.as_os_str().is_empty()).then(globs);
        Self { start: start.into(), globs, workspace: workspace.into() }
    }

    fn covers(&self, path: &Path) -> bool {
        let path = self.workspace.join(path);
        let matches =
            |rest| self.globs.as_ref().is_none_or(|all| all.iter().any(|it| it.covers(rest)));
        path.strip_prefix(&self.start).is_ok_and(matches)
    }
}

/// Encodes the rules of a job that has this workspace.
pub(super) fn note(job: &Job, workspace: &Path) -> Vec<u8> {
    let (mut writer, policy) = (Writer::new(FORMAT), job.policy());
    writer.put("preset", "", policy.preset().as_str());
    let inside = |path: &'_ Path| path.strip_prefix(workspace).ok().map(Path::to_owned);
    for (path, access) in regions(job, workspace) {
        inside(path).iter().for_each(|path| writer.put("region", path, access.to_string()));
    }
    let overlaps = |path: &Path| path.starts_with(workspace) || workspace.starts_with(path);
    let glob_text = |rule: &sandbox_policy::PathRule| {
        let written = rule.written().filter(|_| rule.glob.is_some());
        written.map_or(Vec::new(), |it| it.as_os_str().as_bytes().into())
    };
    for rule in job.unbound_rules() {
        let holds = rule.glob.is_some() || job.access(&rule.path) == Access::None;
        if rule.kind == RuleKind::Deny && overlaps(&rule.path) && holds {
            writer.put("deny", &rule.path, glob_text(rule));
        }
    }
    let mut places = Places::new(workspace);
    places.home.clone_from(&job.home);
    for rule in policy.excluded().iter().flat_map(|entry| deny_rules(&places, entry)) {
        // A command could have planted a symlink there, so only one that leads to the workspace is followed.
        let top = rule.path.ancestors().filter(|it| controlling_places(it).0 == workspace).last();
        let start = top.map_or(rule.path.clone(), |top| rebase(&rule.path, top, workspace));
        writer.put("exclude", start, glob_text(&rule));
    }
    let named =
        job.rules().rules().iter().filter(|it| it.kind.is_grant() && it.written().is_some());
    let named: BTreeSet<_> =
        named.filter_map(|it| Some((it.kind.to_string(), inside(&it.path)?))).collect();
    named.iter().for_each(|(kind, path)| writer.put(kind, path, ""));
    writer.put_all("git-config", job.protected_git_configs().iter().filter_map(|it| inside(it)));
    writer.finish()
}

/// Returns the most access that the command has at each region in the workspace, through any mount.
fn regions<'a>(job: &'a Job, workspace: &'a Path) -> BTreeMap<&'a Path, Access> {
    let access =
        |path: &Path| job.region_lists().map(|it| access_among(it, path)).max().unwrap_or_default();
    let paths =
        job.region_lists().flatten().map(|it| &*it.path).filter(|it| it.starts_with(workspace));
    let mut regions: BTreeMap<_, _> =
        paths.chain([workspace]).map(|path| (path, access(path))).collect();
    regions.extend(job.protected_symlinks.iter().map(|it| (&**it, access(it).min(Access::Read))));
    // Homes, caches and the checkpoints themselves are no part of the workspace, under any preset.
    for own in job
        .state
        .iter()
        .chain(job.cache.iter().map(|it| &it.path))
        .filter(|it| it.starts_with(workspace))
    {
        regions.retain(|path, _| !path.starts_with(own));
        regions.insert(own, Access::None);
    }
    regions
}

impl Rules {
    pub fn decode(note: &[u8], workspace: &Path) -> Result<Self, Error> {
        Self::read(note, workspace).ok_or_else(|| {
            Error::new(
                ErrorKind::Setup,
                "another release recorded the rules of these changes; use that one",
            )
        })
    }

    fn read(note: &[u8], workspace: &Path) -> Option<Self> {
        let mut rules = Self::default();
        for (tag, path, value) in fields::read(FORMAT, note)? {
            match tag {
                "preset" => rules.preset = str::from_utf8(value).ok()?.parse().ok()?,
                "region" => {
                    let mut levels = [Access::None, Access::Read, Access::Write].into_iter();
                    let access = levels.find(|it| it.to_string().as_bytes() == value)?;
                    rules.regions.insert(path.as_os_str().as_bytes().into(), access);
                    rules.has_hidden_region |= access == Access::None;
                    let above = path.ancestors().skip(1).filter(|_| access != Access::None);
                    rules.leads_to_visible.extend(above.map(Into::into));
                }
                "deny" => rules.denied.push(Pattern::new(workspace, path, path_of(value))),
                "exclude" => rules.excluded.push(Pattern::new(workspace, path, path_of(value))),
                "read" => rules.read.push(path.into()),
                "write" => rules.write.push(path.into()),
                "git-config" => rules.git_configs.push(path.into()),
                _ => return None,
            }
        }
        Some(rules)
    }

    /// Returns the access that the sandbox enforced. A hidden directory that holds something visible counts
    /// as readable.
    pub fn access(&self, path: &Path) -> Access {
        let bytes = path.as_os_str().as_bytes();
        let mut ends = (0..=bytes.len())
            .rev()
            .filter(|end| *end == 0 || bytes.get(*end).is_none_or(|it| *it == b'/'));
        match ends.find_map(|end| self.regions.get(&bytes[..end])) {
            None | Some(Access::None) if self.leads_to_visible.contains(path) => Access::Read,
            access => access.copied().unwrap_or_default(),
        }
    }

    /// Returns whether the policy denies `path`, also if that was made too late for the sandbox to hide it.
    pub fn denies(&self, path: &Path) -> bool {
        self.has_hidden_region && self.access(path) == Access::None
            || self.denied.iter().any(|it| it.covers(path))
    }

    /// Returns whether a checkpoint, or a copy on another machine, holds `path`.
    pub fn recorded_access(&self, path: &Path) -> sandbox_changes::Access {
        match path {
            _ if self.denies(path) => sandbox_changes::Access::Hidden,
            _ if self.excludes(path) => sandbox_changes::Access::Excluded,
            _ => sandbox_changes::Access::Write,
        }
    }

    pub fn excludes(&self, path: &Path) -> bool {
        self.excluded.iter().any(|it| it.covers(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_loading() {
        let fixture = include_str!("../../../tests/fixtures/rules-v1.txt");
        let rules =
            Rules::decode(fixture.replace(['|', '\n'], "\0").as_bytes(), "/w".as_ref()).unwrap();
        let access = ["src/a", ".git/hooks/x", "keys", "keys/a", "keys/public/a"]
            .map(|it| rules.access(it.as_ref()));
        assert_eq!(
            access,
            [Access::Write, Access::Read, Access::Read, Access::None, Access::Write]
        );
        let denied =
            ["a/b.pem", "a/b.pem/c", "new", "newer", "keys/a"].map(|it| rules.denies(it.as_ref()));
        assert_eq!(denied, [true, true, true, false, true]);
        assert!(rules.excludes("data/raw/a".as_ref()) && !rules.excludes("data".as_ref()));
        assert_eq!(
            (rules.preset, rules.write.len(), rules.git_configs.len()),
            (Preset::Agent, 1, 1)
        );
    }
}
