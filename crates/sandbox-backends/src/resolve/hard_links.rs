//! Keeps a hard link from carrying one run's rights into a later run.
//!
//! The kernel refuses a link or a rename across mounts, so [`separate`] gives the directories that
//! later runs can write a region of their own. That cannot be done for a protected file, which must
//! be replaceable in a run that is granted it. So [`find_other_names`] restricts its other names.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind::NotFound};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, FileType, Metadata};
use sandbox_policy::{Access, PathRule, PathRules, Preset, RuleKind, printable};

use super::bind_mounts::Source;
use super::path_access::access_among;
use super::path_rules::{Layer, is_built_in};
use super::symlinks::SymlinkResolver;
use super::{Job, MAX_DIRECTORY_BYTES, Region};
use crate::Error;

/// How many entries of one restricted directory are checked for further links, and of all of them.
const MAX_CHECKED_EACH: usize = 1_000;
const MAX_CHECKED: usize = 10_000;
/// How many entries are searched for a restricted file's other names.
const MAX_SEARCHED: usize = 1_000_000;

/// Gives each workspace, and each directory that comes with one, a region of its own where it lies
/// in a wider grant.
pub(super) fn separate(job: &mut Job, workspaces: &[PathBuf], resolver: &SymlinkResolver) {
    // Such a command can change the files that would run it unconfined the next time.
    if job.is_learning || job.policy.preset() == Preset::Unconfined {
        return;
    }
    let grants = job.rules.rules().iter().filter(|it| it.kind == RuleKind::Write);
    let implied: Vec<_> = grants.filter(|it| it.written().is_none()).map(|it| &it.path).collect();
    let is_outermost =
        |path: &&PathBuf| !implied.iter().any(|it| path.starts_with(it) && it != path);
    let lasting = implied.iter().copied().filter(is_outermost).chain(workspaces);
    for path in lasting.filter(|path| resolver.is_dir(path) == Some(true)) {
        let mounted = job.bind_mounts.iter_mut().map(|mount| &mut mount.regions);
        for regions in mounted.chain([&mut job.regions]) {
            if let Err(place) = regions.binary_search_by(|it| it.path.cmp(path))
                && access_among(regions, path) == Access::Write
            {
                let region = Region { path: path.clone(), access: Access::Write, is_dir: true };
                regions.insert(place, region);
            }
        }
    }
}

/// Returns a warning if this run can write only a part of what an earlier one could. That run may
/// have linked a file from the rest into this part, and only a walk of it all could tell.
pub(super) fn warn_of_wider_runs(job: &Job) -> Option<String> {
    let own =
        [job.cache.as_ref().map(|it| &*it.path), job.private_home.as_ref().map(|it| &*it.path)];
    job.writable_roots().iter().filter(|root| !own.contains(&Some(root.path))).find_map(|root| {
        let wider = job.history.root_of(root.path.parent()?)?.path;
        (job.access(wider) != Access::Write).then(|| {
            format!(
                "an earlier run could write all of {}, so a file in {} may be a hard link to another \
                 file there",
                printable(wider),
                printable(root.path)
            )
        })
    })
}

/// The rules for the other names of restricted files, and what to say of them.
#[derive(Default)]
pub(super) struct OtherNames {
    pub rules: Vec<PathRule>,
    /// The restricted files that have more than one link.
    pub files: Vec<Metadata>,
    pub notice: Option<String>,
    pub warnings: Vec<String>,
}

/// A restricted file that has more than one link.
struct Linked {
    path: PathBuf,
    /// The access that its rule leaves.
    access: Access,
    links: u64,
    /// The names that are known to have that access or less.
    restricted: BTreeSet<PathBuf>,
}

/// Finds the writable names of the files that `rules` restrict. It searches only if such a file has
/// a second link. `cache` is not searched, as it is always a region of its own.
pub(super) fn find_other_names(
    rules: &PathRules,
    workspaces: &[PathBuf],
    sources: &[Source],
    cache: Option<&Path>,
    resolver: &mut SymlinkResolver,
) -> Result<OtherNames, Error> {
    let granted = rules.rules().iter().filter(|it| it.kind == RuleKind::Write).map(|it| &*it.path);
    let mounted = sources.iter().filter(|it| !it.read_only).map(|it| &*it.path);
    let mut roots: Vec<_> = granted.chain(mounted).collect();
    // A workspace is searched under a grant of `/` too, and if a link could show what is denied.
    let hides =
        || rules.rules().iter().any(|it| it.kind == RuleKind::Deny && it.written().is_some());
    for workspace in workspaces {
        if !roots.contains(&&**workspace)
            && (hides() || rules.decide(workspace).access == Access::Write)
        {
            roots.push(workspace);
        }
    }
    roots.retain(|root| root.parent().is_some() && Some(*root) != cache);
    let mut search =
        Search { rules, linked: HashMap::new(), checked: 0, found: OtherNames::default() };
    let mut visited = BTreeSet::new();
    for rule in rules.rules().iter().filter(|it| !it.kind.is_grant() && it.glob.is_none()) {
        // Comparing bytes is fast, and a false match only causes an extra check.
        let path = rule.path.as_os_str().as_encoded_bytes();
        let within = roots.iter().any(|it| path.starts_with(it.as_os_str().as_encoded_bytes()));
        if roots.is_empty() || is_built_in(rule) || rule.preset && !within {
            continue;
        }
        // The preset and the survey of git both protect `.git/config` and `.git/hooks`.
        let is_dir = resolver.is_dir(&rule.path);
        match is_dir.filter(|_| visited.insert((path, rule.kind == RuleKind::Deny))) {
            Some(true) if within => search.check_directory(rule),
            Some(false) => {
                if let Ok(file) = Metadata::at(&rule.path) {
                    search.check_file(rule, &rule.path, file);
                }
            }
            _ => {}
        }
    }
    search.linked.retain(|_, file| file.has_unknown_name());
    if !search.linked.is_empty() {
        search.restrict_other_names(&roots, resolver)?;
    }
    Ok(search.found)
}

impl Linked {
    fn has_unknown_name(&self) -> bool {
        (self.restricted.len() as u64) < self.links
    }
}

struct Search<'a> {
    rules: &'a PathRules,
    /// The files by their device and inode numbers.
    linked: HashMap<(u64, u64), Linked>,
    checked: usize,
    found: OtherNames,
}

impl Search<'_> {
    fn check_file(&mut self, rule: &PathRule, path: &Path, found: Metadata) {
        let Metadata { id, links, .. } = found;
        if links < 2 {
            return;
        }
        // A mount's source need not have a grant, so no access does not always mean a deny.
        let least = if rule.kind == RuleKind::Deny { Access::None } else { Access::Read };
        let access = self.rules.decide(path).access.max(least);
        if access == Access::Write {
            return;
        }
        self.found.files.push(found);
        let new = || Linked { path: path.into(), access, links, restricted: BTreeSet::new() };
        let file = self.linked.entry(id).or_insert_with(new);
        if access < file.access {
            *file = new();
        }
        file.restricted.extend((access == file.access).then(|| path.into()));
    }

    /// Checks the files beneath a restricted directory, the shallowest first.
    fn check_directory(&mut self, rule: &PathRule) {
        let limit = MAX_CHECKED.min(self.checked + MAX_CHECKED_EACH);
        let mut pending = VecDeque::from([rule.path.clone()]);
        let mut is_complete = true;
        while let Some(path) = pending.pop_front().filter(|_| is_complete) {
            let (directory, mut entries) = match list(&path) {
                Ok(listed) => listed,
                Err(error) => {
                    is_complete = error.kind() == NotFound;
                    continue;
                }
            };
            // Git never runs its sample hooks, and every repository has a dozen.
            let are_hooks = path.ends_with("hooks") && rule.written().is_none();
            entries.retain(|it| !(are_hooks && it.0.as_encoded_bytes().ends_with(b".sample")));
            is_complete = self.checked + entries.len() <= limit;
            for (name, kind) in entries.into_iter().take(limit - self.checked) {
                self.checked += 1;
                if kind == FileType::Directory {
                    pending.push_back(path.join(name));
                } else if let Ok(file) = directory.metadata(&name) {
                    self.check_file(rule, &path.join(name), file);
                }
            }
        }
        if !is_complete && self.found.warnings.is_empty() {
            self.found.warnings.push(format!(
                "{} is too large or cannot be read, so a hard link to a file in it may be writable",
                printable(&rule.path)
            ));
        }
    }

    fn restrict_other_names(
        &mut self,
        roots: &[&Path],
        resolver: &mut SymlinkResolver,
    ) -> Result<(), Error> {
        let least = self.linked.values().map(|it| it.access).min().unwrap_or_default();
        let mut pending = VecDeque::new();
        for root in roots {
            if resolver.is_dir(root) == Some(true) {
                pending.push_back(root.to_path_buf());
            } else if let Ok(file) = root.symlink_metadata() {
                self.restrict(root, (file.dev(), file.ino()), resolver);
            }
        }
        let (mut searched, mut unsearchable) = (0, Vec::new());
        while let Some(path) = pending.pop_front().filter(|_| !self.linked.is_empty()) {
            match self.search_directory(&path, resolver) {
                Ok((subdirectories, count)) => {
                    searched += count;
                    let is_new = |it: &PathBuf| !roots.contains(&&**it) && !self.is_held(it, least);
                    pending.extend(subdirectories.into_iter().filter(is_new));
                }
                Err(error) if error.kind() == NotFound => {}
                Err(_) => unsearchable.push(path),
            }
            if let Some(file) = self.linked.values().next().filter(|_| searched > MAX_SEARCHED) {
                return Err(Error::policy(format!(
                    "{} is restricted but has another hard link, which is not among the first \
                     {MAX_SEARCHED} writable files; replace it with a copy of itself",
                    printable(&file.path)
                )));
            }
        }
        // A command that owns such a directory could open it again, and use a link in it.
        if let Some(file) = self.linked.values().map(|it| it.path.clone()).min() {
            for path in unsearchable {
                resolver.cache_file_type(&path, true);
                self.add_rule(&path, least, "may hold a hard link to", &file);
            }
        }
        if let (Some(notice), more @ 1..) =
            (&mut self.found.notice, self.found.rules.len().saturating_sub(1))
        {
            *notice += &format!(" ({more} more like it)");
        }
        Ok(())
    }

    /// Returns the subdirectories, and the number of entries.
    fn search_directory(
        &mut self,
        path: &Path,
        resolver: &mut SymlinkResolver,
    ) -> io::Result<(Vec<PathBuf>, usize)> {
        if path.as_os_str().len() > MAX_DIRECTORY_BYTES {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let (directory, entries) = list(path)?;
        let mut subdirectories = Vec::new();
        for (name, _) in &entries {
            match directory.metadata(name) {
                Ok(it) if it.file_type == FileType::Directory => {
                    subdirectories.push(path.join(name))
                }
                Ok(it) if it.links > 1 && it.file_type != FileType::Symlink => {
                    self.restrict(&path.join(name), it.id, resolver);
                }
                Err(error) if error.kind() != NotFound => return Err(error),
                _ => {}
            }
        }
        Ok((subdirectories, entries.len()))
    }

    /// Restricts `path` if it is a name of a restricted file.
    fn restrict(&mut self, path: &Path, id: (u64, u64), resolver: &mut SymlinkResolver) {
        let Some(mut file) = self.linked.remove(&id) else { return };
        if file.restricted.insert(path.into()) && !self.is_held(path, file.access) {
            resolver.cache_file_type(path, false);
            self.add_rule(path, file.access, "is a hard link to", &file.path);
        }
        self.linked.extend(file.has_unknown_name().then_some((id, file)));
    }

    /// Whether a restriction already holds `path` to this access.
    fn is_held(&self, path: &Path, access: Access) -> bool {
        let decision = self.rules.decide(path);
        decision.access <= access
            && decision.rule.is_some_and(|rule| !rule.kind.is_grant() && !is_built_in(rule))
    }

    fn add_rule(&mut self, path: &Path, access: Access, relation: &str, file: &Path) {
        let (kind, state) = match access {
            Access::None => (RuleKind::Deny, "hidden"),
            _ => (RuleKind::DenyWrite, "read-only"),
        };
        let why = format!("{relation} {}", printable(file));
        self.found.notice.get_or_insert_with(|| {
            format!("{} {why}, so it is {state} too; remove the link outside", printable(path))
        });
        self.found.rules.push(Layer::Fixed.rule(path, kind, format!("it {why}")));
    }
}

fn list(path: &Path) -> io::Result<(Dir, Vec<(std::ffi::OsString, FileType)>)> {
    let directory = Dir::open(path)?;
    let entries = directory.entries()?;
    Ok((directory, entries))
}
