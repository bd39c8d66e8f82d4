//! After a run, finds files that the policy denies or protects but that did not exist at launch. No
//! backend can restrict a path that does not exist.

use std::collections::HashSet;
use std::path::Path;

use sandbox_policy::{Access, PathRule, RuleKind, printable};

use super::Finding;
use crate::Job;
use crate::resolve::{FileKind, globs};

pub(super) fn find_new_restricted_paths(job: &Job, findings: &mut Vec<Finding>) {
    let rules = job.rules().rules();
    let mut known: Option<HashSet<&Path>> = None;
    for rule in job.unbound_rules.iter().map(|index| &rules[*index]) {
        let mut appeared = |path: &Path| {
            let what = if rule.kind == RuleKind::Deny { "denied" } else { "protected" };
            let path = printable(path);
            findings.push(Finding::Warning(format!(
                "{path} appeared during the run, and was not {what} in it ({rule})"
            )));
        };
        if rule.glob.is_none() {
            if FileKind::at(&rule.path) != FileKind::Absent && was_exposed(job, rule) {
                appeared(&rule.path);
            }
            continue;
        }
        let known = known.get_or_insert_with(|| rules.iter().map(|it| &*it.path).collect());
        for found in globs::expand(rule, &job.granted_roots) {
            if !known.contains(&*found.path) && !job.protected_symlinks.contains(&found.path) {
                appeared(&found.path);
            }
        }
    }
}

/// Returns whether the region that contains the rule's path allowed more access than the policy
/// does.
fn was_exposed(job: &Job, rule: &PathRule) -> bool {
    let around = job.regions.iter().rfind(|region| rule.path.starts_with(&region.path));
    around.map_or(Access::None, |region| region.access) > job.access(&rule.path)
}
