//! Lets the user's own configuration of git and of package managers apply, less its secrets.
//!
//! `tools` says where each tool's settings are. A file that holds nothing secret is shown as it is.
//! Any other is denied, and a filtered copy is its substitute.

#![deny(clippy::disallowed_methods)]

mod credentials;
mod filter;
mod formats;
mod installations;
mod named_files;
mod tools;
mod variables;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use sandbox_env::Verdict;
use sandbox_fs::Dir;
use sandbox_policy::internal::{FoundRule, SYSTEM_PATHS, decode_text};
use sandbox_policy::{Effective, NetworkMode, PathRule, Places, Preset, printable};

use super::history::History;
use super::locations::Locations;
use super::symlinks::{Resolution, SymlinkResolver};
use super::trusted_path::planted_symlink;
use crate::model::RootFs;
pub(crate) use filter::ToolProxy;
use filter::{Context, Filter, Findings};
pub(crate) use tools::Tool;
use tools::{Format, Role, TOOLS};

const MAX_FILE_SIZE: u64 = 4 << 20;
/// Git's own limit on includes within includes.
const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 256;

/// The user's configuration, as far as it concerns a run.
#[derive(Default)]
pub(crate) struct UserConfig {
    pub files: Vec<ConfigFile>,
    /// The other files and directories that settings name, and that are granted.
    pub named: Vec<(&'static Tool, PathBuf)>,
    /// The files of certificate authorities that settings name, without symlinks.
    pub authorities: Vec<PathBuf>,
    /// The variables that lost a credential.
    pub redacted_variables: Vec<(&'static Tool, String)>,
    /// The first proxy that a tool is configured with, unless the command can reach it itself.
    pub proxy: Option<ToolProxy>,
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

pub(crate) struct ConfigFile {
    pub tool: &'static Tool,
    /// The path at which the tool looks for it.
    pub path: PathBuf,
    /// That path without symlinks, and the symlinks that it had.
    pub real: PathBuf,
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The filtered copy.
    pub text: Vec<u8>,
    /// The keys that lost a credential, and the others that were taken out.
    pub secrets: Vec<String>,
    pub removed: Vec<String>,
}

/// The command's environment, which `plan` adds to.
pub(super) struct Environment<'a> {
    pub variables: &'a mut BTreeMap<OsString, OsString>,
    pub verdicts: &'a mut [Verdict],
}

/// Reads the configuration, passes on its variables, and adds the rules for its files.
pub(super) fn plan(
    policy: &Effective,
    root_fs: RootFs,
    locations: &Locations,
    environment: Environment<'_>,
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
) -> UserConfig {
    let places = &locations.places;
    let context = Context {
        home: places.home.as_deref(),
        has_private_home: policy.preset() == Preset::Agent,
        reaches_proxies: policy.network_mode() == NetworkMode::Open
            && policy.hosts().is_unrestricted()
            && !super::intercepts(policy),
        variables: &BTreeMap::new(),
        callers_variables: &places.variables,
    };
    let (history, config) = (&locations.history, UserConfig::default());
    let mut planner = Planner {
        policy,
        root_fs,
        places,
        current: &locations.current,
        history,
        context,
        resolver,
        rules,
        credentials: None,
        config,
    };
    for tool in TOOLS {
        let mut proxy = ToolProxy::default();
        let from_variables = match policy.preset() {
            Preset::Scratch => Vec::new(),
            _ => planner.pass_variables(tool, environment.variables, environment.verdicts),
        };
        let mut reader = Reader { tool, variables: environment.variables, proxy: &mut proxy };
        for (toolchains, file) in tool.installed {
            toolchains.iter().for_each(|it| planner.read_installed(&mut reader, it, file));
        }
        for path in tool.files.iter().filter_map(|file| expand(file, places)) {
            planner.read_config(&mut reader, &path, 0, false);
        }
        for (name, findings) in from_variables {
            if !findings.secrets.is_empty() {
                planner.config.redacted_variables.push((tool, name.clone()));
            }
            planner.warn_of_suspected(&name, &findings, "--env");
            planner.obey(&mut reader, &name, &findings, 0, false);
        }
        if proxy.http.is_some() || proxy.https.is_some() {
            planner.config.proxy.get_or_insert(proxy);
        }
    }
    planner.config
}

struct Planner<'a> {
    policy: &'a Effective,
    root_fs: RootFs,
    places: &'a Places,
    /// The caller's current directory.
    current: &'a Path,
    history: &'a History,
    context: Context<'a>,
    resolver: &'a mut SymlinkResolver,
    rules: &'a mut Vec<PathRule>,
    /// The paths of the preset's guards over credentials, once they are needed.
    credentials: Option<Vec<PathBuf>>,
    config: UserConfig,
}

/// What the files of one tool share.
struct Reader<'a> {
    tool: &'static Tool,
    variables: &'a BTreeMap<OsString, OsString>,
    proxy: &'a mut ToolProxy,
}

impl Planner<'_> {
    /// Reads a file of a toolchain, in each version if its path has a `*`.
    fn read_installed(&mut self, reader: &mut Reader<'_>, toolchain: &str, file: &str) {
        let (start, rest) = toolchain.split_once("/*").unzip();
        // A container has none of the host's toolchains.
        let start = expand(start.unwrap_or(toolchain), self.places).filter(|_| self.places.system);
        let Some(start) = start else { return };
        let found = self.resolver.find(&start);
        if found.is_dir != Some(true) {
            return;
        }
        let Some(rest) = rest.map(|it| it.trim_start_matches('/')) else {
            return self.read_config(reader, &start.join(file), 0, false);
        };
        let search_path =
            self.places.variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        for (name, _) in Dir::open(&found.path).and_then(|it| it.entries()).unwrap_or_default() {
            let version = start.join(name);
            let is_in_use = std::env::split_paths(&search_path).any(|it| it.starts_with(&version));
            self.read_config(reader, &version.join(rest).join(file), 0, !is_in_use);
        }
    }

    /// `depth` counts the settings that led to this file.
    fn read_config(
        &mut self,
        reader: &mut Reader<'_>,
        path: &Path,
        depth: usize,
        is_conditional: bool,
    ) {
        let tool = reader.tool;
        let is_images = !self.places.system && is_system(path);
        let Some(found) = self.locate(path).filter(|it| it.is_dir == Some(false) && !is_images)
        else {
            return;
        };
        // A setting must not turn a credential into a config file, which would then be shown.
        if self.config.files.iter().any(|file| file.path == path)
            || depth > 0 && self.is_guarded(&found.path)
        {
            return;
        }
        let bytes = match read(&found.path) {
            // The tool cannot read it outside either, or it is `/dev/null`.
            Err(it) if it.kind() != io::ErrorKind::FileTooLarge => return,
            _ if depth > MAX_DEPTH || self.config.files.len() >= MAX_FILES => {
                Err(format!("it is past {MAX_DEPTH} nested includes or {MAX_FILES} files"))
            }
            read => read.map_err(|error| format!("it is {error}")),
        };
        let context = Context { variables: reader.variables, ..self.context };
        let mut filter = Filter::new(tool, context, Some((path, &found.path)));
        let rewritten =
            bytes.and_then(|it| Ok((formats::rewrite(tool.format, &it, &mut filter)?, it)));
        let (text, original) = match rewritten {
            Ok(both) => both,
            Err(why) => {
                self.config.notices.push(format!(
                    "{} cannot be checked for credentials, so it reads as empty ({why})",
                    printable(path)
                ));
                let findings = Findings { is_changed: true, ..Findings::default() };
                let text = if tool.format == Format::Xml { "<settings/>\n" } else { "" };
                return self.add_file(tool, path, found, text.into(), findings);
            }
        };
        let original = decode_text(&original)
            .unwrap_or_else(|_| String::from_utf8_lossy(&original).into_owned());
        let hides_secret = !filter.findings.is_changed
            && comments(tool.format, &original).iter().any(|it| filter.hides_in_comment(it));
        let mut findings = filter.findings;
        if hides_secret {
            findings.is_changed = true;
            findings.removed.push("comments".into());
        }
        self.warn_of_suspected(&printable(path), &findings, "--read");
        let named = Findings {
            named: std::mem::take(&mut findings.named),
            proxy: findings.proxy.clone(),
            has_partial_proxy: findings.has_partial_proxy,
            ..Findings::default()
        };
        let ToolProxy { http, https, bypass, .. } = &named.proxy;
        let names_something = !named.named.is_empty() || http.is_some() || https.is_some();
        let has_effect = names_something || !bypass.is_empty() || named.has_partial_proxy;
        // Git's files are read-only in every run. A command may have written any other tool's.
        let is_obeyed =
            has_effect && (tool.format == Format::Git || !self.is_untrusted(&found.path));
        self.add_file(tool, path, found, text, findings);
        if is_obeyed {
            self.obey(reader, &printable(path), &named, depth + 1, is_conditional);
        } else if names_something {
            self.config.warnings.push(format!(
                "a sandboxed command could have written {}, so the files and the proxy that it names are not used",
                printable(path)
            ));
        }
    }

    fn warn_of_suspected(&mut self, source: &str, findings: &Findings, flag: &str) {
        if !findings.suspected.is_empty() {
            self.config.warnings.push(format!(
                "the value of {} seems to hold a secret, so it is left out unless you add `{flag} {source}`",
                findings.suspected.join(", ")
            ));
        }
    }

    /// Shows the files that the settings of `source` name, and notes their proxy.
    fn obey(
        &mut self,
        reader: &mut Reader<'_>,
        source: &str,
        findings: &Findings,
        depth: usize,
        is_conditional: bool,
    ) {
        let (all, own) = (&mut *reader.proxy, &findings.proxy);
        let is_unused = is_conditional && (own.http.is_some() || own.https.is_some());
        if (is_unused || findings.has_partial_proxy)
            && self.policy.network_mode() != NetworkMode::Off
        {
            self.config.warnings.push(format!(
                "a proxy in {source} is only for some hosts, repositories or versions, so it is not used; \
                 set https_proxy if it is needed"
            ));
        }
        if !is_conditional {
            all.bypass.extend_from_slice(&own.bypass);
            for (all_url, url) in [(&mut all.http, &own.http), (&mut all.https, &own.https)] {
                if url.is_some() {
                    all_url.clone_from(url);
                    all.source = source.into();
                }
            }
        }
        for (role, path, under_condition) in &findings.named {
            match role {
                Role::Config => {
                    self.read_config(reader, path, depth, is_conditional || *under_condition)
                }
                _ if self.policy.preset() == Preset::Scratch => {}
                _ => self.show_named(reader.tool, *role, path),
            }
        }
    }

    fn add_file(
        &mut self,
        tool: &'static Tool,
        path: &Path,
        found: Resolution,
        text: Vec<u8>,
        findings: Findings,
    ) {
        let preset = self.policy.preset();
        // What is in a workspace is the project's, and a copy in its place could be committed.
        if self.places.workspaces.iter().any(|it| found.path.starts_with(it))
            && !self.is_guarded(&found.path)
        {
            FoundRule::UserConfig.add(preset, path, self.rules);
        } else if !super::substitutes::are_supported(self.root_fs) {
            if !findings.is_changed && preset != Preset::Scratch {
                FoundRule::UserConfig.add(preset, path, self.rules);
            }
        } else if findings.is_changed {
            FoundRule::Credentials.add(preset, &found.path, self.rules);
        }
        let (Resolution { path: real, links, .. }, Findings { mut secrets, mut removed, .. }) =
            (found, findings);
        [&mut secrets, &mut removed].into_iter().for_each(Vec::dedup);
        self.config.files.push(ConfigFile {
            tool,
            path: path.into(),
            real,
            links,
            text,
            secrets,
            removed,
        });
    }

    /// Resolves a path that exists, unless a command could have redirected it.
    fn locate(&mut self, path: &Path) -> Option<Resolution> {
        let found = self.resolver.find(path);
        found.is_dir?;
        let leaves = |root: &PathBuf| {
            found.links.iter().any(|it| it.0.starts_with(root)) && !found.path.starts_with(root)
        };
        let is_home =
            |root: &&PathBuf| self.places.home.as_ref().is_some_and(|it| it.starts_with(root));
        if self.places.workspaces.iter().filter(|it| !is_home(it)).any(leaves)
            || planted_symlink(&found, self.history, |_| true).is_some()
        {
            self.config.warnings.push(format!(
                "{} is left out, since it leads through a symlink that a sandboxed command could have made",
                printable(path)
            ));
            return None;
        }
        Some(found)
    }

    fn is_untrusted(&self, path: &Path) -> bool {
        self.places.workspaces.iter().any(|it| path.starts_with(it))
            || self.history.root_of(path).is_some()
    }
}

/// Returns the path for an entry of [`Tool::files`].
fn expand(file: &str, places: &Places) -> Option<PathBuf> {
    let variable = |name: &str| {
        places.variables.get(OsStr::new(name)).map(PathBuf::from).filter(|it| it.is_absolute())
    };
    let in_home = |name| places.home.as_ref().map(|home| home.join(name));
    match file.split_once('/').unwrap_or((file, "")) {
        ("", _) => Some(file.into()),
        ("~", rest) => in_home(rest),
        (first, rest) if first.starts_with('$') => Some(variable(&first[1..])?.join(rest)),
        _ => Some(variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"))?.join(file)),
    }
}

/// Returns each comment, and any other text that follows a comment's mark.
fn comments(format: Format, text: &str) -> Vec<&str> {
    match format {
        Format::Xml => text.split("<!--").skip(1).filter_map(|it| it.split("-->").next()).collect(),
        _ => text.lines().filter_map(|line| Some(line.split_once(['#', ';'])?.1)).collect(),
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM_PATHS.iter().any(|it| path.starts_with(it))
}

/// Reads a regular file whose path has no symlink.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    super::files::read(path, MAX_FILE_SIZE)
}
