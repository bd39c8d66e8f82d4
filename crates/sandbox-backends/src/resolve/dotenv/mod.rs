//! Masks the `.env` files of the `agent` preset, less those that hold no secret of the user's.

#![deny(clippy::disallowed_methods)]

mod listings;
pub(crate) mod search;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use sandbox_fs::{Dir, FileType, Metadata};
use sandbox_policy::internal::FoundRule;
use sandbox_policy::{PathRule, Preset, RuleKind, printable};

use super::git::tracked;
use super::home::PrivateHome;
use super::stamp::Stamp;
use super::symlinks::SymlinkResolver;
use super::{fields, files};
use crate::Error;
use listings::Listings;
use search::{MAX_DIRECTORIES, Search};

/// In a home's directory: the listings of the last search, and a record of each file that a command
/// wrote.
pub(crate) const LISTINGS: &str = "directories";
pub(crate) const WRITTEN: &str = "written";

/// A file with one of these between its dots is an example, such as `.env.local.sample`.
const EXAMPLE_WORDS: [&str; 8] =
    ["dist", "example", "examples", "sample", "schema", "template", "tmpl", "tpl"];
/// A larger file is masked whatever it holds.
const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_LISTINGS_SIZE: u64 = 256 << 20;

/// What the search before a run found.
#[derive(Default)]
pub(crate) struct Dotenv {
    pub roots: Vec<PathBuf>,
    pub denied: Vec<PathBuf>,
    pub search: Search,
    /// The files that are taken for the user's secrets, even if a grant has lifted their masks.
    pub secret: BTreeSet<PathBuf>,
}

/// Returns the name of the record which says that a command wrote this version of a file.
pub(crate) fn record_name(file: &Metadata) -> String {
    format!("{}:{}", fields::stamp_text(&Stamp::of(file)), file.size)
}

/// `is_mirror` says that the first root is a copy of another machine's workspace.
pub(super) fn add_masks(
    roots: &[PathBuf],
    is_mirror: bool,
    home: &PrivateHome,
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
    notices: &mut Vec<String>,
) -> Result<Dotenv, Error> {
    let own = Dir::open(&home.directory).ok();
    let known =
        own.as_ref().and_then(|it| Listings::decode(it.read(LISTINGS, MAX_LISTINGS_SIZE).ok()?));
    let is_granted_within =
        |path: &Path| rules.iter().any(|it| it.kind.is_grant() && it.path.starts_with(path));
    let denied =
        rules.iter().filter(|it| it.kind == RuleKind::Deny && !it.preset && it.glob.is_none());
    let mut denied: Vec<_> =
        denied.map(|it| it.path.clone()).filter(|it| !is_granted_within(it)).collect();
    denied.sort_unstable();
    let search = search::search(roots, &denied, &known.unwrap_or_default());
    if !search.is_complete {
        return Err(Error::policy(format!(
            "the workspace has more than {MAX_DIRECTORIES} directories to search for .env files; \
             deny the largest, or use `--preset workspace`"
        )));
    }
    for directory in search.unsearchable.iter().filter(|it| command_could_enter(it)) {
        let problem = format!("{} cannot be searched for .env files", printable(directory));
        if roots.contains(directory) {
            return Err(Error::policy(format!("{problem}; `chmod u+rx` it")));
        }
        notices.push(format!("{problem}, so it is masked; `chmod u+rx` it outside the sandbox"));
        FoundRule::Dotenv.add(Preset::Agent, directory, rules);
    }

    let (examples, files): (Vec<_>, Vec<_>) = search.files.iter().partition(|it| is_example(it));
    // A symlink is judged by its target. One that leads out of the workspace is left to the rules.
    let targets =
        files.into_iter().map(|path| resolver.find(path)).filter(|it| it.is_dir == Some(false));
    let targets =
        targets.map(|found| found.path).filter(|it| roots.iter().any(|root| it.starts_with(root)));
    let written = own.and_then(|it| it.child(WRITTEN).ok());
    let was_written =
        |file: &Metadata| written.as_ref().is_some_and(|it| it.metadata(record_name(file)).is_ok());
    // The machine that sent a mirror has emptied each of the user's files that no rule grants.
    let was_sent = |path: &Path, file: &Metadata| {
        is_mirror
            && file.size > 0
            && roots.first().is_some_and(|it| path.starts_with(it))
            && !rules.iter().any(|it| it.kind.is_grant() && it.path == path)
    };
    let is_users = |path: &PathBuf| {
        Metadata::at(path).is_ok_and(|it| {
            it.file_type == FileType::File && !was_written(&it) && !was_sent(path, &it)
        })
    };
    let mut secret: BTreeSet<_> = targets.filter(|it| !is_example(it)).filter(is_users).collect();
    let ids = tracked::object_ids(secret.iter().map(|it| &**it), |_| true);
    secret.retain(|path| !is_public(path, ids.get(path), &examples));
    secret.iter().for_each(|path| FoundRule::Dotenv.add(Preset::Agent, path, rules));
    Ok(Dotenv { roots: roots.into(), denied, search, secret })
}

pub(crate) fn is_example(path: &Path) -> bool {
    let name = path
        .file_name()
        .filter(|it| search::is_dotenv(it))
        .and_then(OsStr::to_str)
        .unwrap_or_default();
    name.split(['.', '-', '_'])
        .any(|word| EXAMPLE_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it)))
}

/// Returns whether the command can get the file's contents anyway, from git or from an example.
fn is_public(path: &Path, id: Option<&Vec<u8>>, examples: &[&PathBuf]) -> bool {
    /// A command can write examples, and each is a guess at the secret.
    const MAX_EXAMPLES: usize = 4;
    let mut beside =
        examples.iter().filter(|it| it.parent() == path.parent()).take(MAX_EXAMPLES).peekable();
    let Some(contents) = (id.is_some() || beside.peek().is_some()).then(|| read(path)).flatten()
    else {
        return false;
    };
    // A checkout may have turned the line ends into CRLF.
    let with_lf = || String::from_utf8_lossy(&contents).replace("\r\n", "\n");
    id.is_some_and(|id| {
        tracked::is_blob(id, &contents) || tracked::is_blob(id, with_lf().as_bytes())
    }) || !contents.is_empty() && beside.any(|example| read(example).as_ref() == Some(&contents))
}

fn read(path: &Path) -> Option<Vec<u8>> {
    files::read(path, MAX_FILE_SIZE).ok()
}

/// A command can unlock a directory of its own, and can open a known name in one that it may search.
fn command_could_enter(directory: &Path) -> bool {
    Metadata::at(directory).is_ok_and(|it| it.uid == rustix::process::geteuid().as_raw())
        || accessat(CWD, directory, Access::EXEC_OK, AtFlags::EACCESS).is_ok()
}
