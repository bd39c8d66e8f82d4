//! Finds the rules that do not do what their author will have meant, and says so.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use sandbox_policy::internal::{SYSTEM_PATHS, deny_rules};
use sandbox_policy::{Access, PathRule, Places, RuleKind, printable};

use super::mount_plan::DEVICES;
use super::path_rules::is_write_guard;
use super::symlinks::SymlinkResolver;
use super::{Job, globs};
use crate::model::RootFs;

/// Lines past this many are only counted.
const MAX_NOTICES: usize = 10;
/// How many entries of a directory are compared with a name that is absent from it.
const MAX_LISTED: usize = 100_000;

/// Warns of each grant whose path does not exist. A command that cannot write fails in ways that
/// are hard to trace, so that case is shown at once.
pub(super) fn report_absent_grants(job: &mut Job, grants: &[PathRule]) {
    let mut notices = Vec::new();
    // The grant of a protected name lets the command create it and keep it.
    let lifts_guard = |grant: &PathRule| {
        grant.kind == RuleKind::Write
            && job.rules.rules().iter().any(|it| is_write_guard(it) && it.path == grant.path)
            && grant.path.parent().is_some_and(|it| job.access(it) == Access::Write)
    };
    for rule in grants.iter().filter(|it| !lifts_guard(it)).collect::<Vec<_>>() {
        let text = format!("{} does not exist, so {rule} grants nothing", printable(&rule.path));
        if rule.kind == RuleKind::Write {
            notices.push(text + "; create it first");
        } else {
            job.warnings.push(text);
        }
    }
    job.notices.extend(shorten(notices));
}

/// Announces each restriction that the sandbox does not apply, and each that names nothing while a
/// near spelling exists. `other_case` has the paths that differ in case from a glob's matches.
pub(super) fn report_restrictions(
    job: &mut Job,
    places: &Places,
    other_case: &BTreeMap<usize, PathBuf>,
    resolver: &mut SymlinkResolver,
) {
    let rules = job.rules.rules();
    let written = || {
        let restrictions = rules.iter().enumerate().filter(|(_, rule)| !rule.kind.is_grant());
        restrictions.filter_map(|(index, rule)| Some((index, rule, rule.written()?)))
    };
    let exists = |rule: &PathRule| rule.glob.is_none() && resolver.is_dir(&rule.path).is_some();
    let matched: HashSet<_> = written().filter(|it| exists(it.1)).map(|it| it.2).collect();
    let mut search = NearSpellings { job, places, resolver, listings: HashMap::new() };
    let (mut notices, mut announced) = (Vec::new(), HashSet::new());
    let mut unmatched = Vec::new();
    for (index, rule, entry) in written() {
        if let Some(why) = why_not_applied(job, rule) {
            notices.extend(announced.insert(entry).then(|| format!("{rule} has no effect: {why}")));
        } else if (!matched.contains(entry) || has_padded_alternative(entry))
            && announced.insert(entry)
        {
            unmatched.push((index, rule, entry));
        }
    }
    // Another rule may have the right spelling, as in a list of a name's usual forms.
    let is_exposed = |place: usize, path: &Path| {
        let is_deny = unmatched[place].1.kind == RuleKind::Deny;
        let decision = job.rules.decide(path);
        decision.access > if is_deny { Access::None } else { Access::Read }
            || decision.rule.is_none_or(|it| it.written().is_none())
    };
    let entries: Vec<_> = unmatched.iter().map(|it| it.2).collect();
    let near = search.find(&entries, is_exposed);
    for (place, (index, rule, entry)) in unmatched.iter().enumerate() {
        let in_other_case = || other_case.get(index).filter(|path| is_exposed(place, path));
        let Some(path) = near.get(&place).or_else(in_other_case) else { continue };
        let part = if matched.contains(entry) { "has an alternative that " } else { "" };
        notices.push(format!(
            "{rule} {part}names nothing, but {} exists; check the spelling, and give each path a \
             rule of its own",
            printable(path)
        ));
    }
    job.notices.extend(shorten(notices));
}

/// Whether an entry is like `{a, b}`, where one alternative can match although the other cannot.
fn has_padded_alternative(entry: &Path) -> bool {
    entry.to_str().is_some_and(|it| it.contains('{') && without_padding(it) != it)
}

/// Removes the spaces beside each comma, and just inside braces.
fn without_padding(entry: &str) -> String {
    let parts: Vec<_> = entry.split(',').map(str::trim).collect();
    parts.join(",").replace("{ ", "{").replace(" }", "}")
}

fn shorten(mut notices: Vec<String>) -> Vec<String> {
    if let Some(more @ 1..) = notices.len().checked_sub(MAX_NOTICES) {
        notices.truncate(MAX_NOTICES);
        notices.push(format!("{more} more rules have no effect"));
    }
    notices
}

/// Rules are about the host's files, and the sandbox has files of its own at some paths.
fn why_not_applied(job: &Job, rule: &PathRule) -> Option<&'static str> {
    let path = &rule.path;
    if DEVICES.iter().any(|device| path == Path::new(device)) && rule.glob.is_none() {
        return Some("every command has this device");
    }
    if rule.kind != RuleKind::Deny || job.root_fs == RootFs::Unconfined {
        return None;
    }
    if job.root_fs == RootFs::Image {
        if path.starts_with("/proc") || path.starts_with("/sys") {
            return Some("a container has its own /proc and /sys");
        }
        let is_system = SYSTEM_PATHS.iter().any(|system| path.starts_with(system));
        let is_mounted = job.granted_roots.iter().any(|root| {
            root.parent().is_some() && root != Path::new("/proc") && path.starts_with(root)
        });
        return (is_system && !is_mounted && job.bind_mount_at(path).is_none())
            .then_some("the image supplies that path, and rules are about the host's files");
    }
    let within = path.strip_prefix("/proc").ok().filter(|_| cfg!(target_os = "linux"))?;
    let is_process = |name: &OsStr| name.to_str().is_some_and(|it| it.parse::<u32>().is_ok());
    (rule.glob.is_some() && within.iter().next().is_none()
        || within.iter().next().is_none_or(is_process))
    .then_some("the sandbox has its own /proc, with its own processes")
}

struct NearSpellings<'a> {
    job: &'a Job,
    places: &'a Places,
    resolver: &'a mut SymlinkResolver,
    /// The names in each directory that was listed, by their lower-case form.
    listings: HashMap<PathBuf, HashMap<String, OsString>>,
}

impl NearSpellings<'_> {
    /// Returns, by the index of an entry, an existing path that the entry nearly names and that
    /// `counts`.
    fn find(
        &mut self,
        entries: &[&Path],
        counts: impl Fn(usize, &Path) -> bool,
    ) -> HashMap<usize, PathBuf> {
        let (mut found, mut globs, mut owners) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let mut corrected = entry.to_str().map(corrections).unwrap_or_default();
            // A shell completes a path from the current directory, and not from `--workspace`.
            let from_here =
                std::path::absolute(self.job.started_in.join(entry)).ok().filter(|path| {
                    path.starts_with(&self.places.base) && *path != self.places.base.join(entry)
                });
            corrected.extend(from_here.and_then(|path| path.into_os_string().into_string().ok()));
            let spellings = corrected.iter().map(|it| (Path::new(it), true));
            for (spelling, is_corrected) in spellings.chain([(*entry, false)]) {
                for mut rule in deny_rules(self.places, spelling) {
                    let Some(path) = self.in_any_case(&rule.path) else { continue };
                    // A correction can leave a directory that the entry only passed through.
                    let is_too_wide = self.places.base.starts_with(&path);
                    if rule.glob.is_none() && !is_too_wide && counts(index, &path) {
                        found.entry(index).or_insert(path);
                    } else if rule.glob.is_some() && (is_corrected || path != rule.path) {
                        rule.path = self.resolver.find(&path).path;
                        globs.push(rule);
                        owners.push(index);
                    }
                }
            }
        }
        let expansion = globs::expand(&globs, &self.job.granted_roots, &self.job.stage, None);
        let matches = expansion.matches.into_iter().map(|it| (it.rule, it.path));
        for (rule, path) in matches.chain(expansion.other_case) {
            if counts(owners[rule], &path) {
                found.entry(owners[rule]).or_insert(path);
            }
        }
        found
    }

    /// Returns the existing path that equals this one if case is ignored.
    fn in_any_case(&mut self, path: &Path) -> Option<PathBuf> {
        let mut found = PathBuf::new();
        for component in path.components() {
            found.push(component);
            let Component::Normal(name) = component else { continue };
            if self.resolver.find(&found).is_dir.is_none() {
                found.pop();
                let listing = self.listings.entry(found.clone()).or_insert_with(|| list(&found));
                found.push(listing.get(&lowercase(name)).filter(|it| *it != name)?);
            }
        }
        Some(found)
    }
}

fn list(directory: &Path) -> HashMap<String, OsString> {
    let entries = directory.read_dir().into_iter().flatten().flatten().take(MAX_LISTED);
    entries.map(|entry| (lowercase(&entry.file_name()), entry.file_name())).collect()
}

fn lowercase(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}

/// Returns the spellings that an entry may have been meant as, apart from its case.
fn corrections(entry: &str) -> Vec<String> {
    // Spaces, quotes and invisible characters come from a shell's quoting, or from copying.
    let is_stray = |it: char| it.is_whitespace() || "\"'`\u{200b}\u{feff}‘’“”".contains(it);
    let tidy = |text: &str| {
        let names: Vec<_> = text.split(['/', '\\']).map(|it| it.trim_matches(is_stray)).collect();
        let text = names.join("/");
        let below_home = ["$HOME/", "${HOME}/"].iter().find_map(|it| text.strip_prefix(it));
        below_home.map_or(text.clone(), |rest| format!("~/{rest}"))
    };
    let mut spellings = vec![tidy(entry), entry.replace('\\', "")];
    // A list in one entry. Between braces a comma is the glob's own.
    let separates = |it: char| it == ',' && !entry.contains('{') || ";:\n".contains(it);
    spellings.extend(entry.split(separates).map(tidy));
    spellings.extend(entry.split_whitespace().map(tidy));
    spellings.push(without_padding(entry));
    // In `.gitignore` a leading slash means the top of the project.
    spellings.extend(entry.strip_prefix('/').map(tidy));
    spellings.retain(|it| it != entry && !it.is_empty());
    spellings.sort();
    spellings.dedup();
    spellings
}
