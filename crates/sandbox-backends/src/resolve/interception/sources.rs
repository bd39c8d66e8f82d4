//! Reads a secret's value from its variable or its file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandbox_policy::internal::decode_text;
use sandbox_policy::{
    Access, Effective, PathRule, PathRules, Places, RuleKind, SecretRule, SecretSource,
    SecretValue, printable,
};

use crate::Error;
use crate::resolve::history::History;
use crate::resolve::locations::Locations;
use crate::resolve::path_rules::Layer;
use crate::resolve::symlinks::SymlinkResolver;
use crate::resolve::{files, state, trusted_path};

/// This leaves room for the longest value in UTF-16.
const MAX_FILE_SIZE: u64 = 32 * 1024;

/// What decides whether a file may be a source.
#[derive(Default)]
pub(super) struct Sources {
    places: Places,
    history: History,
    /// What this run can write, which is not in the history yet.
    writable: Vec<PathBuf>,
    /// Everything, less what the operator denies and the sandbox's own state.
    permitted: PathRules,
}

impl Sources {
    pub fn new(
        policy: &Effective,
        found: &Locations,
        resolver: &mut SymlinkResolver,
        rules: &[PathRule],
    ) -> Self {
        if !policy.secrets().iter().any(|it| matches!(it.source(), SecretSource::File(_))) {
            return Self::default();
        }
        let mut places = found.places.clone();
        places.variables.clear();
        let grants = rules.iter().filter(|rule| rule.kind == RuleKind::Write);
        let grants = grants.map(|rule| resolver.find(&rule.path).path);
        // A grant of `/` would leave no symlink to trust, as in the history.
        let writable = grants.filter(|it| it.parent().is_some()).chain(places.workspaces.clone());
        let writable = writable.collect();
        let mut permitted = state::rules(found.state.as_ref(), &places);
        permitted.extend(rules.iter().filter(|rule| rule.is_operators()).cloned());
        permitted.iter_mut().for_each(|rule| rule.path = resolver.find(&rule.path).path);
        permitted.push(Layer::Granted.rule("/", RuleKind::Read, ""));
        let permitted = permitted.into_iter().collect();
        Self { places, history: found.history.clone(), writable, permitted }
    }

    /// `variables` are the caller's.
    pub fn read(
        &self,
        secret: &SecretRule,
        variables: &BTreeMap<OsString, OsString>,
    ) -> Result<SecretValue, Error> {
        let is_value = |text: &str| variables.values().any(|value| value == text);
        if matches!(secret.source(), SecretSource::Variable(name)
            if !variables.contains_key(OsStr::new(name)) && is_value(name))
        {
            return Err(Error::policy(
                "a secret is given by a variable's value; write the variable's name, without the $",
            ));
        }
        let read = match secret.source() {
            SecretSource::Variable(name) => {
                let value = variables.get(OsStr::new(name)).ok_or("is not set".to_owned());
                let value = value.and_then(|it| accept(it.as_encoded_bytes()));
                value.map_err(|why| format!("the variable {name} {why}; export the value in it"))
            }
            SecretSource::File(path) => {
                let path = self.places.absolute(path)?;
                let value = self.read_file(&path, secret.is_operators());
                value.map_err(|why| format!("the file {} {why}", printable(&path)))
            }
            _ => Err("this release cannot read its source".into()),
        };
        read.map_err(|why| Error::policy(format!("cannot use the secret {}: {why}", secret.name())))
    }

    fn read_file(&self, path: &Path, is_operators: bool) -> Result<SecretValue, String> {
        let found = SymlinkResolver::default().find(path);
        let is_planted = |link: &&PathBuf| {
            let directory = link.parent().unwrap_or(link);
            self.writable.iter().any(|root| directory.starts_with(root))
                || self.history.root_of(directory).is_some()
        };
        if let Some(link) = found.links.iter().map(|(link, _)| link).find(is_planted) {
            return Err(trusted_path::describe(link, &found));
        }
        let decision = self.permitted.decide(&found.path);
        if let Some(rule) =
            decision.rule.filter(|_| decision.access == Access::None && !is_operators)
        {
            let whose = if rule.is_operators() { "the operator's " } else { "" };
            return Err(format!("is withheld by {whose}{rule}; name another"));
        }
        let bytes = files::read(&found.path, MAX_FILE_SIZE)
            .map_err(|error| format!("cannot be read: {error}"))?;
        // An editor may add a byte-order mark, and ends the line.
        let text = decode_text(&bytes).map_err(|_| "is not text; put only the value in it")?;
        accept(text.trim_start_matches('\u{feff}').trim().as_bytes())
            .map_err(|why| format!("{why}; put only the value in it"))
    }
}

fn accept(value: &[u8]) -> Result<SecretValue, String> {
    SecretValue::new(value).map_err(|error| error.to_string())
}
