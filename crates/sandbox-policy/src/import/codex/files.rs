//! The file rules of a Codex profile. There the most specific entry decides, so an entry that only
//! reads is a restriction too.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use toml::Value;

use super::profiles::Profile;
use crate::import::{cannot_convert, is_anchored, is_glob, join, without_trailing_globstar};
use crate::preset::SYSTEM_PATHS;
use crate::text::quoted;
use crate::{Error, Import, Preset};

const KEY: &str = "permissions.*.filesystem";
/// Codex keeps these read-only at the top of each writable root, unless an entry names them.
const PROTECTED: &[&str] = &[".agents", ".aws", ".codex"];
/// It does so with all of `.git`. Here git can commit, and cannot be made to run a command's code.
const PROTECTED_IN_GIT: &[&str] = &[".git/hooks", ".git/config"];
/// The system's paths that `:minimal` does not include.
const BEYOND_MINIMAL: &[&str] =
    &["/opt", "/snap", "/home", "/gnu", "/sys", "/var", "/Applications"];
const MAX_ENTRIES: usize = 10_000;

/// Of two entries for one path, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Read,
    Write,
    Deny,
}

#[derive(Default)]
struct Entries {
    paths: BTreeMap<PathBuf, Access>,
    has_minimal: bool,
}

pub(super) fn add(import: &mut Import, profile: &Profile) -> Result<(), Error> {
    let Entries { mut paths, has_minimal } = Entries::of(profile, import)?;
    let root = paths.remove(Path::new("/"));
    let reads_all = root.map_or(profile.extends_built_in, |access| access != Access::Deny);
    if !reads_all && !has_minimal {
        return Err(cannot_convert(KEY, "no program could run; add \":minimal\" = \"read\""));
    }
    let workspace = paths.get(Path::new(".")).copied();
    let preset =
        if workspace == Some(Access::Write) { Preset::Workspace } else { Preset::ReadOnly };
    import.policy.extends = Some(preset.to_string());

    let files = &mut import.policy.filesystem;
    match root {
        Some(Access::Write) => files.write.push("/".into()),
        Some(Access::Read) => files.read.push("/".into()),
        _ => {}
    }
    if !reads_all {
        // The preset would show more: toolchains in the home, and other parts of the system.
        let is_beyond =
            |path: &&&str| BEYOND_MINIMAL.iter().any(|it| Path::new(path).starts_with(it));
        let hidden = ["~"].iter().chain(SYSTEM_PATHS.iter().filter(is_beyond)).map(PathBuf::from);
        files.deny.extend(hidden.filter(|path| !paths.contains_key(path)));
        files.no_workspace = workspace.is_none().then_some(true);
    }
    for (path, access) in &paths {
        match access {
            Access::Deny => files.deny.push(path.clone()),
            Access::Read => {
                files.read.push(path.clone());
                files.deny_write.push(path.clone());
            }
            Access::Write => {
                files.write.push(path.clone());
                // The preset guards the workspace's own repository, and gives git a copy of its config.
                let in_git = PROTECTED_IN_GIT.iter().filter(|_| path != Path::new("."));
                let names = PROTECTED.iter().chain(in_git).map(|name| join(path, name));
                files.deny_write.extend(names.filter(|name| !paths.contains_key(name)));
            }
        }
    }
    let writes = !files.write.is_empty();
    if writes {
        let differs = "git can commit here, and a protected name such as .agents is read-only only \
                       if it exists at launch";
        import.note("writable roots", differs);
    }
    if !reads_all {
        let differs = "a toolchain outside the home that a variable such as VIRTUAL_ENV locates is \
                       readable here too; filesystem.deny hides it";
        import.note(":minimal", differs);
    } else if root.is_none() {
        let differs = "only the system, toolchains and the workspace are readable here; \
                       filesystem.read adds more";
        import.note("reading", differs);
    }
    Ok(())
}

impl Entries {
    fn of(profile: &Profile, import: &mut Import) -> Result<Self, Error> {
        let further =
            profile.workspace_roots.iter().filter(|(_, is_on)| **is_on).map(|it| it.0.clone());
        let roots: Vec<_> = [PathBuf::from(".")].into_iter().chain(further).collect();
        let mut entries = Self::default();
        entries
            .paths
            .extend(profile.writable_roots.iter().map(|root| (root.clone(), Access::Write)));
        for (key, value) in profile.filesystem.iter().filter(|it| it.0 != "glob_scan_max_depth") {
            let scoped = match value {
                Value::Table(table) => table.iter().map(|(name, value)| (&**name, value)).collect(),
                value => vec![(".", value)],
            };
            for (name, value) in scoped {
                let access = access_of(key, value)?;
                let bases = match &**key {
                    // The second is the older name.
                    ":workspace_roots" | ":project_roots" => roots.clone(),
                    ":root" => vec!["/".into()],
                    ":minimal" => {
                        entries.has_minimal = access != Access::Deny;
                        continue;
                    }
                    // The host's are never shared, and the command has its own.
                    ":tmpdir" | ":slash_tmp" => continue,
                    _ if is_anchored(key.as_ref()) => vec![key.into()],
                    _ if key.starts_with(':') && access == Access::Write => {
                        import.note(KEY, format!("{} is unknown, and is left out", quoted(key)));
                        continue;
                    }
                    _ => {
                        let why =
                            "is not a path from / or ~/, nor a known name such as :workspace_roots";
                        return Err(cannot_convert(KEY, &format!("{} {why}", quoted(key))));
                    }
                };
                bases.iter().try_for_each(|base| entries.add(base, name.as_ref(), access))?;
            }
        }
        Ok(entries)
    }

    fn add(&mut self, base: &Path, name: &Path, access: Access) -> Result<(), Error> {
        let refuse = |why| Err(cannot_convert(KEY, &format!("{} {why}", quoted(base.join(name)))));
        if !name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
            return refuse("must lie beneath its table's path; give it an entry of its own");
        } else if self.paths.len() == MAX_ENTRIES {
            return refuse("is past the limit of 10,000 paths; name their directories instead");
        }
        let path = join(base, name);
        let path = match access {
            Access::Deny => path,
            _ => without_trailing_globstar(path),
        };
        if access != Access::Deny && is_glob(&path) {
            return refuse("is a glob, which can only deny; name its directory");
        }
        let known = self.paths.entry(path).or_insert(access);
        *known = access.max(*known);
        Ok(())
    }
}

fn access_of(key: &str, value: &Value) -> Result<Access, Error> {
    match value.as_str() {
        Some("read") => Ok(Access::Read),
        Some("write") => Ok(Access::Write),
        Some("deny" | "none") => Ok(Access::Deny),
        _ => {
            let message =
                format!("give {} the access \"read\", \"write\" or \"deny\"", quoted(key));
            Err(Error::new(message).about(KEY))
        }
    }
}
