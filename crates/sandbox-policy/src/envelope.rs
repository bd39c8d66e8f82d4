//! The `wm-sandbox-exec-v1` envelope: one command and its grants, as JSON.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::format::{field, third_party};
use crate::text::quoted;
use crate::{Error, Guarantee, HostRule, Inherit, Mount, NetworkMode, Policy, Preset, check};

const SCHEMA: &str = "wm-sandbox-exec-v1";
const WORKSPACE_VARIABLE: &str = "WM_SANDBOX_WORKSPACE";
const NAMES_VARIABLE: &str = "WM_SANDBOX_ENV";
const WORKSPACE_INSIDE: &str = "/workspace";

/// These environment variables are passed on to a command that has network access.
const NETWORK_VARIABLES: &[&str] = &[
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

/// These are also passed on with the network, and the paths that they name are made readable.
const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
];

/// A command and its grants, as `sandbox-runner --exec` takes them.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// A path, or a name to look up on `PATH`. No shell is involved.
    pub program: String,
    /// The program's arguments.
    pub args: Vec<String>,
    /// Whether the command has network access.
    pub net: bool,
    /// The directory on the host that the command works in.
    pub workspace: Option<PathBuf>,
    /// Whether the workspace is writable.
    pub rw: bool,
    /// With `net`, the only hosts that the command can reach. A rule without a port allows every
    /// port. An empty list leaves the network open.
    pub egress: Vec<HostRule>,
}

/// The envelope's JSON form. Older runners know only the first four keys.
#[derive(Serialize, Deserialize)]
struct Wire {
    schema: Option<String>,
    program: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    net: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rw: bool,
    #[serde(default, deserialize_with = "field::parsed_list")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    egress: Vec<HostRule>,
}

impl Envelope {
    /// A command with no network and no workspace.
    pub fn new(program: impl Into<String>, args: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            program: program.into(),
            args: args.into_iter().map(Into::into).collect(),
            net: false,
            workspace: None,
            rw: false,
            egress: Vec::new(),
        }
    }

    /// Reads an envelope. An unknown or repeated field is an error.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let Wire { schema, program, args, net, workspace, rw, egress } =
            third_party::from_json(text)?;
        if let Some(other) = schema.filter(|schema| schema != SCHEMA) {
            let problem = format!("this runner reads \"{SCHEMA}\", not {}", quoted(other));
            return Err(Error::new(problem).about("schema"));
        }
        let workspace = workspace.filter(|path| path != Path::new(""));
        let envelope = Self { program, args, net, workspace, rw, egress };
        envelope.check().map(|()| envelope)
    }

    /// Writes JSON that reads back as this envelope.
    pub fn to_json(&self) -> Result<String, Error> {
        self.check()?;
        let Self { program, args, net, workspace, rw, egress } = self.clone();
        let wire = Wire { schema: Some(SCHEMA.into()), program, args, net, workspace, rw, egress };
        serde_json::to_string(&wire).map_err(|error| Error::new(error.to_string()))
    }

    /// Returns the policy layer that grants what the envelope asks for. `variable` looks up the
    /// runner's own environment variables; `WM_SANDBOX_WORKSPACE` and `WM_SANDBOX_ENV` are read.
    pub fn policy(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<Policy, Error> {
        let mut policy = Policy::default();
        let fallback = || variable(WORKSPACE_VARIABLE).filter(|it| !it.is_empty()).map(Into::into);
        let workspace = self.workspace.clone().or_else(fallback);
        let preset = if self.rw { Preset::Workspace } else { Preset::ReadOnly };
        policy.extends = Some(preset.to_string());
        policy.filesystem.no_workspace = Some(workspace.is_none());
        // A workspace at or below `/workspace` would be hidden by its own mount.
        if workspace.as_ref().is_some_and(|path| !path.starts_with(WORKSPACE_INSIDE)) {
            policy.filesystem.mounts.push(Mount::new(".", WORKSPACE_INSIDE, !self.rw));
            // The waiver is safe, because a backend without mounts shows the command less, not
            // more.
            policy.waive.push(Guarantee::Mounts);
        }
        policy.filesystem.workspace = workspace;

        // Both are set explicitly, since the operator's setting would otherwise be the default.
        policy.env.inherit = Some(Inherit::Core);
        policy.network.mode = Some(match (self.net, self.egress.is_empty()) {
            (false, _) => NetworkMode::Off,
            (true, true) => NetworkMode::Open,
            (true, false) => NetworkMode::Allow,
        });
        policy.env.set.insert("WM_SANDBOXED".into(), "1".into());
        let names = variable(NAMES_VARIABLE).unwrap_or_default();
        for name in names.to_string_lossy().split(',').map(str::trim).filter(|it| !it.is_empty()) {
            check::variable_name(name).map_err(|error| error.about(NAMES_VARIABLE))?;
            policy.env.pass.push(name.into());
        }
        if self.net {
            policy.network.allow = self.egress.iter().cloned().map(HostRule::or_any_port).collect();
            policy.env.pass.extend(NETWORK_VARIABLES.iter().map(Into::into));
            policy.env.paths.extend(CERTIFICATE_VARIABLES.iter().map(Into::into));
        }
        Ok(policy)
    }

    fn check(&self) -> Result<(), Error> {
        if self.program.is_empty() {
            return Err(Error::new("program is empty; name the program to run"));
        }
        if self.program.contains('\0') {
            return Err(Error::new("program contains a NUL character"));
        }
        if let Some(index) = self.args.iter().position(|arg| arg.contains('\0')) {
            return Err(Error::new(format!(
                "args: argument {} contains a NUL character",
                index + 1
            )));
        }
        self.workspace.iter().try_for_each(check::path).map_err(|error| error.about("workspace"))
    }
}

// Arguments may be secret.
impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("program", &self.program)
            .field("net", &self.net)
            .field("workspace", &self.workspace)
            .field("rw", &self.rw)
            .field("egress", &self.egress)
            .finish_non_exhaustive()
    }
}
