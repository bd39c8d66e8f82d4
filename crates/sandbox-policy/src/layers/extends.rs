//! Follows `extends` from file to file.

use std::io;
use std::path::{Path, PathBuf};

use crate::decode::decode_text;
use crate::text::{nearest, quoted};
use crate::{Error, Policy, Preset};

const LONGEST_CHAIN: usize = 16;

pub(super) struct File {
    pub name: PathBuf,
    pub canonical: PathBuf,
    /// The file's policy, whose `extends` is a preset or `None`.
    pub policy: Policy,
}

/// Reads the file at `path`, then the one that it extends, and so on.
pub(super) fn chain(
    path: &Path,
    mut read: impl FnMut(&Path) -> io::Result<(PathBuf, Vec<u8>)>,
) -> Result<Vec<File>, Error> {
    let mut name = path.to_owned();
    let (mut canonical, mut bytes) = read(path)
        .map_err(|cause| Error::new(format!("cannot read the policy: {cause}")).in_file(path))?;
    let mut chain: Vec<File> = Vec::new();
    loop {
        let mut policy = Policy::from_bytes(&bytes, &name)?;
        let base = policy.extends.take_if(|base| base.parse::<Preset>().is_err());
        chain.push(File { name: name.clone(), canonical: canonical.clone(), policy });
        let Some(base) = base else { return Ok(chain) };

        let refuse = |problem: String| {
            let message = format!("extends {}: {problem}", quoted(&base));
            Error::new(message).in_file(&name).at_line(line_of_extends(&bytes))
        };
        if chain.len() == LONGEST_CHAIN {
            return Err(refuse(format!("more than {LONGEST_CHAIN} files in a row; join some")));
        }
        let next = canonical.parent().unwrap_or(Path::new("")).join(&base);
        let found = read(&next).map_err(|cause| refuse(unreadable(&base, &next, &cause)))?;
        if chain.iter().any(|file| file.canonical == found.0) {
            return Err(refuse("the policy would extend itself; name a preset here".to_owned()));
        }
        (name, (canonical, bytes)) = (next, found);
    }
}

fn unreadable(base: &str, path: &Path, cause: &io::Error) -> String {
    let file = format!("cannot read {}: {cause}", quoted(path));
    let names_a_file = base.contains('/') || base.trim_matches('.').contains('.');
    match nearest(base, Preset::KEYWORDS.iter().copied()) {
        _ if names_a_file || cause.kind() != io::ErrorKind::NotFound => file,
        Some(near) => format!("no such preset or file; did you mean \"{near}\"?"),
        None => format!("no such preset ({}), and {file}", Preset::KEYWORDS.join(", ")),
    }
}

fn line_of_extends(bytes: &[u8]) -> Option<usize> {
    let has_key = |line: &str| {
        line.split([',', '{'])
            .any(|p| p.trim_start_matches([' ', '\t', '"', '\'']).starts_with("extends"))
    };
    let text = decode_text(bytes).ok()?;
    let index = text.lines().position(|line| !line.trim_start().starts_with('#') && has_key(line));
    index.map(|index| index + 1)
}
