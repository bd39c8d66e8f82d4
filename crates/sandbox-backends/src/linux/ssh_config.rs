//! Shows ssh copies of the files that its system config includes. It refuses such a file unless root
//! or the user owns it, and in an ordinary user's namespace root's files belong to nobody.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, NetworkMode};

use super::identity::Identity;
use crate::Job;

const DIRECTORY: &str = "/etc/ssh";
const MAX_FILES: usize = 64;
const MAX_SIZE: u64 = 256 << 10;

/// Returns the included files with their contents.
pub(crate) fn replaced_files(job: &Job, identity: &Identity) -> BTreeMap<PathBuf, String> {
    let mut copies = BTreeMap::new();
    let is_root_unmapped = matches!(identity, Identity::Caller { user: 1.., .. });
    if !is_root_unmapped || job.policy().network_mode() == NetworkMode::Off {
        return copies;
    }
    let main = read(&Path::new(DIRECTORY).join("ssh_config"));
    let mut pending: Vec<_> = main.iter().flat_map(|text| included(text)).collect();
    while let Some(path) = pending.pop().filter(|_| copies.len() < MAX_FILES) {
        if !copies.contains_key(&path)
            && job.access(&path) == Access::Read
            && let Some(text) = read(&path)
        {
            pending.extend(included(&text));
            copies.insert(path, text);
        }
    }
    copies
}

/// Reads a file that ssh accepts on the host, and that no command of this user can have written.
fn read(path: &Path) -> Option<String> {
    let is_roots = |it: &fs::Metadata| it.is_file() && it.uid() == 0 && it.mode() & 0o022 == 0;
    fs::metadata(path).ok().filter(|it| is_roots(it) && it.len() <= MAX_SIZE)?;
    io::read_to_string(File::open(path).ok()?.take(MAX_SIZE)).ok()
}

/// Returns the files that `Include` lines name, without symlinks. A file's name may hold one `*`.
fn included(config: &str) -> Vec<PathBuf> {
    let patterns = config.lines().flat_map(|line| {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        let is_include = words.next().is_some_and(|it| it.eq_ignore_ascii_case("include"));
        words.take_while(move |word| is_include && !word.starts_with('#'))
    });
    let paths = patterns.flat_map(|pattern| expand(&Path::new(DIRECTORY).join(pattern)));
    paths.filter_map(|path| fs::canonicalize(path).ok()).collect()
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    let parts = pattern.file_name().and_then(|name| name.to_str()?.split_once('*'));
    let Some(((prefix, suffix), directory)) = parts.zip(pattern.parent()) else {
        return vec![pattern.into()];
    };
    let matches = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .to_str()
            .and_then(|it| it.strip_prefix(prefix)?.strip_suffix(suffix))
            .is_some()
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(matches).map(|entry| entry.path()).collect()
}
