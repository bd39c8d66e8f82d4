//! The merged policy, which a run must obey.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Layer, Layers};
use crate::{Env, Error, Guarantee, HostRules, Limit, Mount, NetworkMode, OnDenial, OnMaxOutput};
use crate::{Filesystem, PathRule, PathRules, Places, Policy, Preset, Pull, RuleKind};
use crate::{Kubernetes, Remote, RequestRules, SecretRule, SecretSource};

const DEFAULT_PROXY_PORT: u16 = 3128;
const DEFAULT_MAX_CHECKPOINT_SIZE: u64 = 2 << 30;

/// The result of merging all layers. Paths are still as written; [`Places`] makes them absolute.
///
/// Two policies that serialise alike mean the same, so the serialised form suits a cache key. It
/// holds the values of `env.set`, and its shape may change between releases.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Effective {
    pub(super) preset: Preset,
    pub(super) merged: Policy,
    pub(super) hosts: HostRules,
    #[serde(skip_serializing_if = "RequestRules::is_empty")]
    pub(super) requests: RequestRules,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) secrets: Vec<SecretRule>,
    pub(super) operator_needs: Vec<Guarantee>,
    /// The operator's lists, if its policy restricts anything. They follow from the layers.
    #[serde(skip)]
    pub(super) remote: Option<Remote>,
    /// The layers are kept because a path rule's meaning depends on its layer.
    pub(super) layers: Vec<Layer>,
    #[serde(serialize_with = "crate::format::field::paths::serialize")]
    pub(super) files: Vec<PathBuf>,
    #[serde(skip)]
    pub(super) file_names: Vec<PathBuf>,
    pub(super) notes: Vec<String>,
}

impl Effective {
    /// The first layer.
    pub fn preset(&self) -> Preset {
        self.preset
    }

    /// Returns this policy with one more layer, which messages call `name`. The preset stays, and so
    /// does all that the operator's policy fixes.
    pub fn with_layer(&self, name: impl Into<String>, policy: Policy) -> Result<Self, Error> {
        self.to_layers().push(name, policy).merge()
    }

    pub(super) fn to_layers(&self) -> Layers {
        Layers {
            chosen_preset: Some(self.preset),
            default_preset: None,
            layers: self.layers.clone(),
            files: self.files.clone(),
            file_names: self.file_names.clone(),
        }
    }

    /// The backend's name in lower case; `auto` unless set.
    pub fn backend(&self) -> &str {
        self.merged.backend.as_deref().unwrap_or("auto")
    }

    /// Whether the guarantee may be missing. This is never true of one that is required, or that
    /// the operator needs, nor of `stage`.
    pub fn waives(&self, guarantee: Guarantee) -> bool {
        self.merged.waive.contains(&guarantee)
            && guarantee != Guarantee::Stage
            && !self.requires(guarantee)
            && !self.operator_needs(guarantee)
    }

    /// Whether the guarantee must be enforced in full.
    pub fn requires(&self, guarantee: Guarantee) -> bool {
        self.merged.require.contains(&guarantee)
    }

    /// Whether the operator's policy depends on the guarantee, so that no backend may lack it.
    pub fn operator_needs(&self, guarantee: Guarantee) -> bool {
        self.operator_needs.contains(&guarantee)
    }

    /// One sentence for each setting that has no effect, such as one that the operator's policy
    /// overrides.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether file denials are observed too.
    pub fn audit(&self) -> bool {
        self.merged.audit.unwrap_or(false)
    }

    /// The workspace, if a layer names one.
    pub fn workspace(&self) -> Option<&Path> {
        self.merged.filesystem.workspace.as_deref()
    }

    /// Whether the current directory is left without a grant, instead of being the workspace.
    pub fn no_workspace(&self) -> bool {
        self.merged.filesystem.no_workspace.unwrap_or(false)
    }

    /// More roots, each treated as the preset treats the workspace.
    pub fn workspace_roots(&self) -> &[PathBuf] {
        &self.merged.filesystem.workspace_roots
    }

    /// The command's working directory, if a layer sets one.
    pub fn cwd(&self) -> Option<&Path> {
        self.merged.filesystem.cwd.as_deref()
    }

    /// The mounts. Their sources have yet to pass [`Mount::validate`].
    pub fn mounts(&self) -> &[Mount] {
        &self.merged.filesystem.mounts
    }

    /// The directories that a mount's source may be in, besides the workspace.
    pub fn mount_roots(&self) -> &[PathBuf] {
        &self.merged.filesystem.mount_roots
    }

    /// The device nodes that can be used, or directories of them.
    pub fn devices(&self) -> &[PathBuf] {
        &self.merged.filesystem.devices
    }

    /// Whether the host's GPUs can be used.
    pub fn gpu(&self) -> bool {
        self.merged.filesystem.gpu.unwrap_or(false)
    }

    /// How much of the network the command gets.
    pub fn network_mode(&self) -> NetworkMode {
        self.merged.network.mode.unwrap_or_default()
    }

    /// Which hosts may be reached: none when the network is off.
    pub fn hosts(&self) -> &HostRules {
        &self.hosts
    }

    /// Which HTTP requests may be sent to those hosts.
    pub fn requests(&self) -> &RequestRules {
        &self.requests
    }

    /// The secrets, sorted by name.
    pub fn secrets(&self) -> &[SecretRule] {
        &self.secrets
    }

    /// The host's Unix sockets that may be reached.
    pub fn unix_sockets(&self) -> &[PathBuf] {
        &self.merged.network.unix_sockets
    }

    /// On macOS, the Mach services that can be looked up. A name may end in `*`.
    pub fn mach_services(&self) -> &[String] {
        &self.merged.network.mach_services
    }

    /// The ports in the sandbox that can be reached from the host's loopback, without duplicates.
    pub fn publish(&self) -> &[u16] {
        &self.merged.network.publish
    }

    /// The port that the proxy listens on in the sandbox. The default is 3128.
    pub fn proxy_port(&self) -> u16 {
        self.merged.network.proxy_port.unwrap_or(DEFAULT_PROXY_PORT)
    }

    /// What happens after a refused connection.
    pub fn on_denial(&self) -> OnDenial {
        self.merged.network.on_denial.unwrap_or_default()
    }

    /// The rules for environment variables. `set` contains nothing that a later layer or the
    /// operator removes.
    pub fn env(&self) -> &Env {
        &self.merged.env
    }

    /// The time limit.
    pub fn timeout(&self) -> Option<Duration> {
        self.merged.limits.timeout.and_then(Limit::get)
    }

    /// The memory limit in bytes.
    pub fn memory(&self) -> Option<u64> {
        self.merged.limits.memory.and_then(Limit::get)
    }

    /// The limit on CPUs.
    pub fn cpus(&self) -> Option<f64> {
        self.merged.limits.cpus.and_then(Limit::get)
    }

    /// The limit on processes and threads.
    pub fn pids(&self) -> Option<u32> {
        self.merged.limits.pids.and_then(Limit::get)
    }

    /// The cap on stdout and stderr together, in bytes.
    pub fn max_output(&self) -> Option<u64> {
        self.merged.limits.max_output.and_then(Limit::get)
    }

    /// What happens when the output exceeds its limit.
    pub fn on_max_output(&self) -> OnMaxOutput {
        self.merged.limits.on_max_output.unwrap_or_default()
    }

    /// The container image.
    pub fn image(&self) -> Option<&str> {
        self.merged.container.image.as_deref()
    }

    /// Whether the image's own files are read-only; true unless set.
    pub fn read_only_rootfs(&self) -> bool {
        self.merged.container.read_only_rootfs.unwrap_or(true)
    }

    /// When the image is fetched.
    pub fn pull(&self) -> Pull {
        self.merged.container.pull.unwrap_or_default()
    }

    /// The engine's runtime or the cluster's runtime class, if a layer names one.
    pub fn runtime(&self) -> Option<&str> {
        self.merged.container.runtime.as_deref()
    }

    /// The settings of the `kubernetes` backend.
    pub fn kubernetes(&self) -> &Kubernetes {
        &self.merged.kubernetes
    }

    /// Whether the workspace is recorded before and after each command. This is never true with a
    /// stage.
    pub fn checkpoint(&self) -> bool {
        self.merged.changes.checkpoint == Some(true) && self.stage().is_none()
    }

    /// The stage that takes the command's writes in place of the workspace.
    pub fn stage(&self) -> Option<&str> {
        self.merged.changes.stage.as_deref()
    }

    /// The paths and globs that checkpoints leave out.
    pub fn excluded(&self) -> &[PathBuf] {
        &self.merged.changes.exclude
    }

    /// The bytes that a checkpoint may hold. The default is 2 GiB.
    pub fn max_checkpoint_size(&self) -> Option<u64> {
        self.merged.changes.max_size.map_or(Some(DEFAULT_MAX_CHECKPOINT_SIZE), Limit::get)
    }

    /// The canonical path of each policy file that was read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The path by which each policy file was opened. Unlike those of [`files`](Self::files), it
    /// may be relative or contain symlinks.
    pub fn file_names(&self) -> &[PathBuf] {
        &self.file_names
    }

    /// Returns the path rules of the preset and of each layer. Paths are made absolute lexically,
    /// without following symlinks. Of the workspace and its further roots, only
    /// [`Places::workspaces`] are granted.
    pub fn path_rules(&self, places: &Places) -> Result<PathRules, Error> {
        let mut rules = self.preset.path_rules(places);
        for (number, layer) in (1..).zip(&self.layers) {
            // Without `..`, so that a new list of paths cannot be left out of the rules.
            let Filesystem {
                read,
                write,
                deny,
                deny_write,
                mask,
                workspace: _,
                no_workspace: _,
                workspace_roots: _,
                cwd: _,
                mount_roots: _,
                mounts: _,
                devices: _,
                gpu: _,
            } = &layer.policy.filesystem;
            let sources = layer.policy.secrets.values().filter_map(|it| match &it.from {
                Some(SecretSource::File(path)) => Some(path.clone()),
                _ => None,
            });
            for (kind, is_mask, paths) in [
                (RuleKind::Read, false, read),
                (RuleKind::Write, false, write),
                (RuleKind::Deny, false, deny),
                (RuleKind::DenyWrite, false, deny_write),
                (RuleKind::Deny, true, mask),
                (RuleKind::Deny, false, &sources.collect()),
            ] {
                for path in paths {
                    let mut rule = PathRule::new(path, kind, number, Arc::clone(&layer.name));
                    (rule.operator, rule.mask) = (layer.operator, is_mask);
                    places.add_absolute(rule, &mut rules).map_err(|it| it.about(&layer.name))?;
                }
            }
        }
        Ok(rules.into_iter().collect())
    }
}
