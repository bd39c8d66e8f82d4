//! Changes a job so that a trusted command runs unconfined while a policy is learnt from it.

use std::path::Path;

use sandbox_policy::{Access, PathRule, RuleKind, printable};

use super::Job;
use super::path_rules::Layer;

/// Removes the preset's restrictions. What a layer of the policy denies stays denied.
pub(super) fn grant_everything(rules: &mut Vec<PathRule>) {
    rules.retain(|rule| !rule.preset || rule.kind.is_grant());
    // Only a grant that names `/run` overrides the built-in rule that hides it.
    let everything = ["/", "/run"].into_iter().filter(|it| Path::new(it).exists());
    rules.extend(everything.map(|it| Layer::Granted.rule(it, RuleKind::Write, "learning")));
}

/// Gives the command the environment of a confined run, so that it uses the same caches.
pub(super) fn use_variables_of(job: &mut Job, confined: &Job) {
    let own = std::mem::take(&mut job.variables);
    let usable = confined.variables.iter().filter_map(|(name, value)| {
        // A cache meant for the private `/tmp` would end up in the host's `/tmp`.
        let is_private =
            Path::new(value).has_root() && confined.access(value.as_ref()) == Access::None;
        Some((name.clone(), if is_private { own.get(name)? } else { value }.clone()))
    });
    job.variables = usable.collect();
    job.notices.push(format!(
        "learning: {} is trusted, and runs unconfined with your files and the network",
        printable(&job.program)
    ));
}
