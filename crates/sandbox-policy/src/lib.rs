#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod backend;
mod check;
mod decode;
#[cfg(feature = "envelope")]
mod envelope;
mod error;
mod format;
mod host;
#[cfg(feature = "import")]
mod import;
mod keywords;
mod kubernetes;
mod layers;
#[cfg(feature = "learn")]
pub mod learn;
mod limit;
mod mount;
mod paths;
mod policy;
mod preset;
mod request;
mod secret;
mod text;

#[cfg(feature = "envelope")]
pub use envelope::Envelope;
pub use error::Error;
pub use format::{MAX_POLICY_BYTES, json_schema};
pub use host::{Host, HostError, HostRule, HostRules, HostVerdict};
pub use keywords::{Guarantee, Inherit, NetworkMode, OnDenial, OnMaxOutput, Preset, Pull};
pub use keywords::{TaintEffect, TolerationOperator};
pub use kubernetes::{Kubernetes, Toleration};
pub use layers::{Effective, Layers};
pub use limit::Limit;
pub use mount::Mount;
pub use paths::{Access, Decision, PathRule, PathRules, Places, RuleKind};
pub use policy::{Changes, Container, Env, Filesystem, Limits, Network, Policy, Remote};
pub use request::{RequestRule, RequestRules, RequestVerdict};
pub use secret::{Secret, SecretRule, SecretSource, SecretValue};
pub use text::printable;
#[cfg(feature = "import")]
pub use {import::Import, keywords::ImportFormat};

/// For the other `sandbox-*` crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::backend::{BACKEND_NAMES, parse_backend};
    pub use crate::decode::decode_text;
    pub use crate::host::AddressClass;
    pub use crate::kubernetes::LABEL_PREFIX;
    pub use crate::layers::by_layer::{
        checkpoint_is_operators, layers, map_layers, operator_workspace, push_callers_operator,
    };
    pub use crate::layers::remote::{
        check_context, check_transport, restricts_remote, split_words,
    };
    pub use crate::limit::{format_duration, format_size};
    pub use crate::paths::wildcard::has_wildcard;
    pub use crate::paths::{Glob, GlobMatch, GlobSet, deny_rules, is_too_wide, looks_secret};
    pub use crate::preset::{FoundRule, SYSTEM_PATHS, toolchain_variables};
    pub use crate::request::request_fix;
    pub use crate::secret::{goes_unencrypted_to, guards_header};
}
