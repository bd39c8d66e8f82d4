//! The `filesystem` table of sandbox-runtime's settings.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::import::{cannot_convert, is_glob, join, without_trailing_globstar};
use crate::text::quoted;
use crate::{Error, Import, Places};

/// sandbox-runtime never lets these be written, in the workspace or in its subdirectories.
const PROTECTED: &[&str] = &[
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".gitconfig",
    ".gitmodules",
    ".ripgreprc",
    ".mcp.json",
    ".vscode",
    ".idea",
    ".claude/commands",
    ".claude/agents",
    ".git/hooks",
];

/// Each restriction is compared with each grant.
const MAX_PATHS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::import) struct Filesystem {
    pub deny_read: Vec<PathBuf>,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    pub deny_write: Vec<PathBuf>,
    allow_git_config: bool,
    pub disabled: bool,
    allow_managed_read_paths_only: IgnoredAny,
}

pub(super) fn add(
    import: &mut Import,
    table: Filesystem,
    depth: usize,
    places: &Places,
) -> Result<(), Error> {
    let [deny_read, mut allow_read, mut allow_write, deny_write] =
        [table.deny_read, table.allow_read, table.allow_write, table.deny_write]
            .map(|paths| paths.into_iter().map(without_trailing_globstar).collect::<Vec<_>>());
    if allow_read.len() + allow_write.len() > MAX_PATHS {
        let why = format!("it grants over {MAX_PATHS} paths; name their directories instead");
        return Err(cannot_convert("filesystem", &why));
    }
    for (key, grants) in
        [("filesystem.allowRead", &mut allow_read), ("filesystem.allowWrite", &mut allow_write)]
    {
        for glob in grants.extract_if(.., |path| is_glob(path)) {
            import.note(key, format!("{} is left out, since a glob can only deny", quoted(glob)));
        }
    }
    if !allow_read.is_empty() && deny_read.iter().any(|path| is_glob(path)) {
        import.note("filesystem.denyRead", "its globs beat allowRead here");
    }
    let differs = "credentials such as ~/.ssh, the host's temporary directories and secret variables \
                   stay hidden here unless a rule names them";
    import.note("filesystem", differs);

    if deny_read.iter().any(|hidden| may_hold_grant(hidden, &allow_write, places)) {
        import.note("filesystem.denyRead", "a writable path beneath one of these stays readable");
    }
    if !allow_write.is_empty() {
        let text = "a path in denyWrite, or a protected name such as .mcp.json, is read-only only if \
                    it exists at launch";
        import.note("filesystem.allowWrite", text);
    }

    // In a policy, a writable path is also readable, and a deeper grant beats a deny rule.
    for (written, hidden) in allow_write.iter().flat_map(|w| deny_read.iter().map(move |h| (w, h)))
    {
        let shown_again = |read: &PathBuf| {
            contains_path(hidden, read) == Some(true) && contains_path(read, written) == Some(true)
        };
        if written != hidden
            && contains_path(hidden, written) == Some(true)
            && !allow_read.iter().any(shown_again)
        {
            let why = format!(
                "it hides {}, which allowWrite would make readable; add that to allowRead, or take \
                 it out of allowWrite",
                quoted(written)
            );
            return Err(cannot_convert(&format!("filesystem.denyRead {}", quoted(hidden)), &why));
        }
    }

    let files = &mut import.policy.filesystem;
    let hidden = deny_read.into_iter().filter(|path| !allow_read.contains(path));
    files.deny = hidden.map(with_crossing_globstars).collect();
    files.read = [PathBuf::from("/")].into_iter().chain(allow_read).collect();
    for path in deny_write.into_iter().map(with_crossing_globstars) {
        // In sandbox-runtime, denyWrite beats a deeper allowWrite. In a policy only a glob does
        // that.
        let contested = allow_write.iter().any(|grant| contains_path(&path, grant) != Some(false));
        files.deny_write.push(if contested && !is_glob(&path) { path.join("**") } else { path });
    }
    if !allow_write.is_empty() {
        files.deny_write.extend(protected(&allow_write, table.allow_git_config, depth));
    }
    files.write = allow_write;
    if table.allow_git_config && files.write.iter().any(|path| path == Path::new(".")) {
        files.write.push(".git/config".into());
    } else if table.allow_git_config {
        import.note("filesystem.allowGitConfig", "no effect; add .git/config to filesystem.write");
    }
    Ok(())
}

/// In sandbox-runtime `**` crosses directories also within a name, as in `~/**.pem`. In a policy it
/// does so only as a whole name.
pub(super) fn with_crossing_globstars(path: PathBuf) -> PathBuf {
    let Some(text) = path.to_str() else { return path };
    let (mut glob, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("**") {
        glob += before;
        let starts_name = glob.is_empty() || glob.ends_with('/');
        let (spelling, next) = match after.strip_prefix('/') {
            Some(next) if starts_name => ("**/", next),
            Some(next) if !next.is_empty() => ("{,*/**/}", next),
            // A rule covers all that is beneath its match.
            _ if after.trim_end_matches('/').is_empty() => ("*", ""),
            _ => ("{*,*/**/*}", after),
        };
        glob += spelling;
        rest = next;
    }
    (glob + rest).into()
}

/// Returns the rules that keep [`PROTECTED`] read-only, down to `depth` names below the workspace.
fn protected(grants: &[PathBuf], allows_git_config: bool, depth: usize) -> Vec<PathBuf> {
    let at_top = PROTECTED.iter().map(Path::new).map(|name| {
        // A grant may spell the workspace in any way.
        let is_contested = grants.iter().flat_map(|it| it.ancestors()).any(|it| it.ends_with(name));
        if is_contested { name.join("**") } else { name.into() }
    });
    // The preset guards the workspace's own config, and gives git a copy of it.
    let names = PROTECTED.iter().copied().chain((!allows_git_config).then_some(".git/config"));
    let (nested, plain): (Vec<_>, Vec<_>) = names.partition(|name| name.contains('/'));
    let names: Vec<_> = [format!("{{{}}}", plain.join(","))]
        .into_iter()
        .chain(nested.into_iter().map(Into::into))
        .collect();
    // On macOS there is no limit to the depth.
    let levels: Vec<_> = match cfg!(target_os = "macos") {
        true => vec!["*/**/".to_owned()],
        false => (1..depth).map(|level| "*/".repeat(level)).collect(),
    };
    let below =
        levels.iter().flat_map(|level| names.iter().map(move |name| join(level.as_ref(), name)));
    let is_granted = grants.iter().any(|grant| grant.ends_with(".git/config"));
    let config = (is_granted && !allows_git_config).then(|| ".git/config/**".into());
    at_top.chain(below).chain(config).collect()
}

/// Whether a grant lies beneath `hidden` where the settings are imported, although their text does not
/// show it. If that place is unknown, it may.
fn may_hold_grant(hidden: &Path, grants: &[PathBuf], places: &Places) -> bool {
    let here = |path: &Path| places.absolute(path).ok().filter(|it| it.has_root());
    let holds = |grant: &PathBuf| {
        contains_path(hidden, grant).is_none()
            && here(hidden).zip(here(grant)).is_none_or(|(outer, inner)| inner.starts_with(outer))
    };
    !is_glob(hidden) && grants.iter().any(holds)
}

/// Whether `inner` is at or below `outer`, or `None` if that depends on the workspace or the home
/// directory.
fn contains_path(outer: &Path, inner: &Path) -> Option<bool> {
    let names = |path: &Path| -> PathBuf {
        path.components().filter(|part| *part != Component::CurDir).collect()
    };
    let start = |path: &Path| (path.has_root(), path.starts_with("~"));
    let climbs = |path: &Path| path.components().any(|part| part == Component::ParentDir);
    if outer == Path::new("/") {
        return Some(true);
    }
    let comparable = start(outer) == start(inner) && !climbs(outer) && !climbs(inner);
    comparable.then(|| names(inner).starts_with(names(outer)))
}
