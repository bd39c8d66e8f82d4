//! Decides what the command sees in place of a denied path: nothing for a mask, and the filtered
//! copy for a config file.
//!
//! The rules still deny the host's file. So a backend that knows nothing of substitutes hides it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, PathRule, PathRules, Preset, RuleKind};

use super::Job;
use crate::model::RootFs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Substitute {
    MaskedFile,
    MaskedDirectory,
    Copy(Vec<u8>),
}

impl Substitute {
    /// Returns what the file holds, or `None` for a directory.
    pub fn contents(&self) -> Option<&[u8]> {
        match self {
            Self::MaskedFile => Some(&[]),
            Self::MaskedDirectory => None,
            Self::Copy(text) => Some(text),
        }
    }
}

/// Seatbelt can only allow or deny a file.
pub(super) fn are_supported(root_fs: RootFs) -> bool {
    root_fs == RootFs::Image || cfg!(target_os = "linux") && root_fs != RootFs::Unconfined
}

/// Fills in the job's substitutes, and the symlinks that lead to them.
pub(super) fn add(job: &mut Job) {
    job.substitutes = masks(job);
    #[cfg(unix)]
    for file in job.user_config.files.iter().filter(|_| are_supported(job.root_fs)) {
        let decision = job.rules.decide(&file.real);
        let is_guarded = decision.rule.is_some_and(PathRule::is_credential);
        // A guard is named only where no rule of the policy's own denies the file.
        let is_denied = decision.rule.is_some_and(|rule| !rule.guard);
        // The `scratch` preset shows nothing of the user's but what lies in a toolchain.
        let is_wanted = job.policy.preset() != Preset::Scratch
            || is_guarded && file.real.parent().is_some_and(|it| job.access(it) != Access::None);
        let in_workspace = job.workspace().is_some_and(|it| file.real.starts_with(it));
        if decision.access == Access::None && !is_denied && is_wanted && !in_workspace {
            job.substitutes.insert(file.real.clone(), Substitute::Copy(file.text.clone()));
        }
        if is_wanted && !is_denied {
            job.symlinks.extend_from_slice(&file.links);
        }
    }
}

fn masks(job: &Job) -> BTreeMap<PathBuf, Substitute> {
    let rules = job.rules.rules();
    if !rules.iter().any(PathRule::is_mask) {
        return BTreeMap::new();
    }
    let others: PathRules = rules.iter().filter(|rule| !rule.is_mask()).cloned().collect();
    let is_only_masked = |path: &Path| {
        let decision = others.decide(path);
        decision.access != Access::None || decision.rule.is_none_or(|it| it.kind != RuleKind::Deny)
    };
    let hidden = job.region_lists().flatten().filter(|it| it.access == Access::None);
    let masked = hidden.filter(|region| is_only_masked(&region.path));
    let kind = |is_dir| if is_dir { Substitute::MaskedDirectory } else { Substitute::MaskedFile };
    masked.map(|region| (region.path.clone(), kind(region.is_dir))).collect()
}

impl Job {
    /// Returns whether the command sees a config file, whole or filtered.
    #[cfg(unix)]
    pub(super) fn shows_config(&self, file: &super::user_config::ConfigFile) -> bool {
        self.access(&file.real) != Access::None || self.substitutes.contains_key(&file.real)
    }

    /// Returns the host's paths of the masked files.
    pub(crate) fn masked_files(&self) -> impl Iterator<Item = &Path> {
        let masked = self.substitutes.iter().filter(|(_, it)| **it == Substitute::MaskedFile);
        masked.map(|(path, _)| &**path)
    }
}
