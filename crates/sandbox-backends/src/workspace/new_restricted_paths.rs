//! After a run, finds files that the policy denies or protects but that did not exist at launch. No
//! backend can restrict a path that does not exist.

use std::collections::HashSet;
use std::path::Path;

use sandbox_policy::{Access, PathRule, RuleKind, printable};

use super::Finding;
use crate::Job;
use crate::resolve::{FileKind, globs};

pub(super) fn announce(job: &Job, findings: &mut Vec<Finding>) {
    let rules = job.rules().rules();
    let mut appeared = |rule: &PathRule, path: &Path| {
        let what = if rule.kind == RuleKind::Deny { "denied" } else { "protected" };
        let path = printable(path);
        let text = format!("{path} appeared during the run, and was not {what} in it ({rule})");
        findings.push(if rule.is_operators() {
            Finding::Notice(text)
        } else {
            Finding::Warning(text)
        });
    };
    for rule in job.unbound_rules() {
        #[cfg(unix)]
        if super::protected_names::guards_one(rule) {
            continue;
        }
        if rule.glob.is_none()
            && FileKind::at(&job.stage.path(&rule.path)) != FileKind::Absent
            && was_exposed(job, rule)
        {
            appeared(rule, &rule.path);
        }
    }
    let mut known: Option<HashSet<&Path>> = None;
    for found in
        globs::expand(rules, &job.granted_roots, &job.stage, Some(&job.glob_listings)).matches
    {
        let known = known.get_or_insert_with(|| rules.iter().map(|it| &*it.path).collect());
        if !known.contains(&*found.path) && !job.protected_symlinks.contains(&found.path) {
            appeared(&rules[found.rule], &found.path);
        }
    }
}

/// Returns whether the region that contains the rule's path allowed more access than the policy
/// does.
fn was_exposed(job: &Job, rule: &PathRule) -> bool {
    let around = job.regions.iter().rfind(|region| rule.path.starts_with(&region.path));
    around.map_or(Access::None, |region| region.access) > job.access(&rule.path)
}
