//! Decides what the command sees of each setting, and notes what else the setting names.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandbox_env::{Env, Inherit};
use sandbox_policy::printable;

use super::credentials::{is_secret, redact_proxy, redact_urls, spells_secret};
use super::formats::{Edit, Editor, Setting};
use super::tools::{Format, Role, Tool, role_of};
use crate::resolve::git::settings::expand;

/// The proxy that a tool is configured with.
#[derive(Clone, Default)]
pub(crate) struct ToolProxy {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The hosts that need no proxy, with commas between them.
    pub bypass: Vec<String>,
    /// The file or the variable that names the proxy.
    pub source: String,
}

/// What is the same for every setting of a run.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub home: Option<&'a Path>,
    /// Whether the command's `HOME` is another directory than `home`.
    pub has_private_home: bool,
    /// Whether the command can connect to a proxy of the user's.
    pub reaches_proxies: bool,
    /// The command's environment variables.
    pub variables: &'a BTreeMap<OsString, OsString>,
    pub callers_variables: &'a BTreeMap<OsString, OsString>,
}

/// Filters the settings of one file, or one variable.
pub(super) struct Filter<'a> {
    tool: &'a Tool,
    context: Context<'a>,
    /// The file's path as the tool opens it, and without symlinks.
    paths: Option<(&'a Path, &'a Path)>,
    pub findings: Findings,
}

#[derive(Default)]
pub(super) struct Findings {
    /// The paths that settings name, each with whether it counts only under a condition.
    pub named: Vec<(Role, PathBuf, bool)>,
    pub proxy: ToolProxy,
    /// The keys that lost a credential.
    pub secrets: Vec<String>,
    /// The other keys that were taken out.
    pub removed: Vec<String>,
    /// The keys among `secrets` that only seem to spell one out.
    pub suspected: Vec<String>,
    /// Whether a proxy for only some hosts was taken out.
    pub has_partial_proxy: bool,
    pub is_changed: bool,
}

impl<'a> Filter<'a> {
    pub fn new(tool: &'a Tool, context: Context<'a>, paths: Option<(&'a Path, &'a Path)>) -> Self {
        Self { tool, context, paths, findings: Findings::default() }
    }

    /// Decides on a setting whose role is known, if it has one.
    pub fn edit_as(&mut self, role: Option<Role>, setting: &Setting<'_>) -> Edit {
        let Setting { key, value, .. } = *setting;
        let mut redacted = redact_urls(value);
        match role {
            Some(Role::Secret) if !self.refers_to_passed_variables(value) => {
                return self.note_secret(key, Edit::Remove);
            }
            Some(Role::Variable) if is_secret_variable(key) => {
                return self.note_secret(key, Edit::Remove);
            }
            None if self.is_secret(key, value) && !self.refers_to_passed_variables(value) => {
                return self.note_secret(key, Edit::Remove);
            }
            Some(Role::HostPath) => return self.remove(key),
            Some(Role::Prefix) => {
                let written = with_variables(unquoted(value), self.context.variables);
                let prefix = self.absolute(&written, None);
                let parts =
                    prefix.iter().flat_map(|it| [it.join("bin"), it.join("lib/node_modules")]);
                self.findings.named.extend(parts.map(|it| (Role::Readable, it, false)));
                return self.remove(key);
            }
            Some(role @ (Role::Proxy | Role::TlsProxy | Role::NoProxy))
                if names_something(value) =>
            {
                if !self.context.reaches_proxies {
                    self.note_proxy(role, setting);
                    return self.remove(key);
                }
                redacted = redact_proxy(value);
            }
            Some(
                role @ (Role::Config | Role::Readable | Role::PublicKeys | Role::Certificates),
            ) => {
                let written = with_variables(unquoted(value), self.context.variables);
                if let Some(path) = self.absolute(&written, self.base(role)) {
                    // Cargo may find its config in another directory inside.
                    let moves = self.must_be_absolute() || self.tool.has_relative_paths();
                    let whole = path.to_str().filter(|it| moves && *it != value);
                    let edit = whole.map_or(Edit::Keep, |it| Edit::Replace(it.into()));
                    self.findings.is_changed |= whole.is_some();
                    self.findings.named.push((role, path, setting.is_conditional));
                    return edit;
                }
            }
            Some(Role::Locations) => {
                for word in unquoted(value).split([' ', '\t', '\n', ',']) {
                    let path = self.absolute(word.trim_start_matches("file://"), None);
                    self.findings.named.extend(path.map(|it| (Role::Readable, it, false)));
                }
            }
            _ => {}
        }
        let program = setting.program.as_deref().and_then(|it| self.absolute(it.to_str()?, None));
        self.findings.named.extend(program.map(|it| (Role::Readable, it, false)));
        if spells_secret(&redacted) {
            self.findings.suspected.push(shown(key));
            self.note_secret(key, Edit::Remove)
        } else if redacted != value {
            self.note_secret(key, Edit::Replace(redacted))
        } else {
            Edit::Keep
        }
    }

    /// Git expands `~` to the private home, and a copy there is not beside the files that it names.
    fn must_be_absolute(&self) -> bool {
        self.context.has_private_home && self.tool.format == Format::Git
    }

    /// Returns the directory at which a relative path starts, if the config file decides that.
    fn base(&self, role: Role) -> Option<&'a Path> {
        let directory = self.paths?.0.parent()?;
        match role {
            Role::Config => Some(directory),
            _ => directory.parent().filter(|_| self.tool.has_relative_paths()),
        }
    }

    fn absolute(&self, value: &str, base: Option<&Path>) -> Option<PathBuf> {
        let path = expand(value.as_bytes(), self.context.home).filter(|_| !value.is_empty())?;
        Some(base.unwrap_or(Path::new("")).join(path)).filter(|it| it.is_absolute())
    }

    /// In YAML, all that lies beneath a secret's name is secret.
    fn is_secret(&self, key: &str, value: &str) -> bool {
        let top = key.split_once('.').filter(|_| self.tool.format == Format::Yaml);
        is_secret(key, value) || top.is_some_and(|it| is_secret(it.0, value))
    }

    /// `${NAME}` in an `.npmrc` is no secret, but is sent as it stands if that variable is unset.
    fn refers_to_passed_variables(&self, value: &str) -> bool {
        let is_passed = |word: &str| {
            let name = word.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
            name.is_some_and(|it| lookup(it, self.context.variables).is_some())
        };
        value.contains('$') && unquoted(value).split_whitespace().all(is_passed)
    }

    /// Returns whether a comment holds what would not be shown as a setting.
    pub fn hides_in_comment(&self, text: &str) -> bool {
        /// Maven's own file has these.
        const EXAMPLES: [&str; 3] = ["proxypass", "repopwd", "optional; leave empty if not used."];
        let is_secret_key = |key: &str| {
            let mut secret = self.tool.keys.iter().filter(|it| it.1 == Role::Secret);
            let last = key.rsplit('.').next().unwrap_or_default();
            secret.any(|it| it.0.rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case(last)))
                || !key.contains(char::is_lowercase) && is_secret_variable(key)
        };
        let is_setting = |at: usize| {
            let key = text[..at].trim_end().rsplit([' ', '\t', '\n', '<', ':']).next();
            let value = text[at + 1..].split(['<', '\n']).next().unwrap_or_default().trim();
            key.is_some_and(|key| is_secret(key, value) || !value.is_empty() && is_secret_key(key))
                && !EXAMPLES.contains(&value)
        };
        let is_mark = |at: &usize| matches!(text.as_bytes()[*at], b'=' | b':' | b'>');
        let is_login = |word: &str| {
            !word.contains("://") && word.rsplit_once('@').is_some_and(|it| it.0.contains(':'))
        };
        spells_secret(text)
            || text.contains("://") && redact_urls(text) != text
            || (0..text.len()).filter(is_mark).any(is_setting)
            || text.contains('@') && text.split_whitespace().any(is_login)
    }

    fn note_proxy(&mut self, role: Role, setting: &Setting<'_>) {
        let value = self.expand(unquoted(setting.value));
        let proxy = &mut self.findings.proxy;
        match role {
            // Maven's are those that it does not use either.
            _ if setting.is_conditional => {
                self.findings.has_partial_proxy |= self.tool.format != Format::Xml;
            }
            Role::NoProxy => proxy.bypass.push(value.replace('|', ",")),
            _ if value.is_empty() => {}
            Role::TlsProxy => proxy.https = Some(value),
            _ => proxy.http = Some(value),
        }
    }

    fn note_secret(&mut self, key: &str, edit: Edit) -> Edit {
        self.findings.is_changed = true;
        self.findings.secrets.push(shown(key));
        edit
    }

    fn remove(&mut self, key: &str) -> Edit {
        self.findings.is_changed = true;
        self.findings.removed.push(shown(key));
        Edit::Remove
    }
}

impl Editor for Filter<'_> {
    fn edit(&mut self, setting: Setting<'_>) -> Edit {
        // npm's keys can be URLs with no scheme.
        let as_url = format!(":{}", setting.key);
        if redact_urls(&as_url) != as_url {
            return self.note_secret("", Edit::Remove);
        }
        let role = role_of(setting.key.replace('_', "-").as_bytes(), self.tool.keys);
        self.edit_as(role, &setting)
    }

    fn expand(&self, text: &str) -> String {
        with_variables(text, self.context.callers_variables)
    }

    fn edit_subsection(&mut self, section: &str, subsection: &str) -> Option<String> {
        let redacted = redact_urls(subsection);
        if redacted != subsection {
            self.note_secret(section, Edit::Keep);
            return Some(redacted);
        }
        let (condition, pattern) = subsection.split_once(':')?;
        (self.must_be_absolute() && section == "includeif" && condition.starts_with("gitdir"))
            .then_some(())?;
        let directory = match pattern.split_once('/')? {
            ("~", _) => self.context.home?,
            (".", _) => self.paths?.1.parent()?,
            _ => return None,
        };
        let mut edited = format!("{condition}:");
        for character in directory.to_str().filter(|it| !it.contains('\n'))?.chars() {
            edited
                .extend("*?[\\".contains(character).then_some('\\').into_iter().chain([character]));
        }
        self.findings.is_changed = true;
        Some(edited + &pattern[1..])
    }
}

/// Returns a key as `explain` shows it. What stands in a key's place may itself be a secret.
fn shown(key: &str) -> String {
    let last = key.rsplit([':', '/']).next().filter(|it| !it.is_empty() && !spells_secret(it));
    printable(last.unwrap_or("a line"))
}

/// Replaces each `${NAME}` whose variable is set.
fn with_variables(text: &str, variables: &BTreeMap<OsString, OsString>) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| {
        match part.split_once('}').and_then(|(name, rest)| Some((lookup(name, variables)?, rest))) {
            Some((value, rest)) => done + value + rest,
            None => done + "${" + part,
        }
    })
}

/// Maven writes `env.NAME`, and npm `NAME?` for a variable that may be unset.
fn lookup<'a>(name: &str, variables: &'a BTreeMap<OsString, OsString>) -> Option<&'a str> {
    let bare = name.trim_start_matches("env.").trim_end_matches('?');
    let value = variables.get(OsStr::new(bare)).and_then(|it| it.to_str());
    value.or(name.ends_with('?').then_some(""))
}

fn unquoted(value: &str) -> &str {
    value.trim_matches(['"', '\''])
}

fn names_something(value: &str) -> bool {
    !["", "null", "none", "~", "false"].iter().any(|it| unquoted(value).eq_ignore_ascii_case(it))
}

fn is_secret_variable(key: &str) -> bool {
    let mut everything = Env::default();
    everything.inherit = Some(Inherit::All);
    let filtered = sandbox_env::filter([(key.split('.').nth(1).unwrap_or(key), "")], &everything);
    filtered.verdicts().iter().any(|it| it.reason == sandbox_env::Reason::Secret)
}
