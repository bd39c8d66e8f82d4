//! Plans a run that has secrets or request rules: reads the values, makes the certificate authority,
//! and gives the command placeholders and the variables that make it trust that authority.

mod git_helper;
mod sources;
mod trust;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use sandbox_env::{Reason, Verdict};
use sandbox_policy::{Effective, PathRule, RuleKind, SecretSource, SecretValue};

use super::locations::Locations;
use super::path_rules::Layer;
use super::promises::intercepts;
use super::symlinks::SymlinkResolver;
use super::{Job, temporary};
use crate::Error;
use sources::Sources;
use trust::Roots;
pub(crate) use trust::{BUNDLE, JAVA_STORE, MAX_BUNDLE_SIZE, roots_for_urls};

/// A shorter value turns up by chance in what a host sends.
const SHORTEST_DISTINCT_VALUE: usize = 8;

/// The variables that an interception sets, besides the placeholders.
pub fn managed_variables() -> impl Iterator<Item = &'static str> {
    trust::BUNDLE_VARIABLES.into_iter().chain([trust::JAVA_OPTIONS, "GIT_CONFIG_*"])
}

/// All the jobs of a session share the first one's.
#[derive(Clone)]
pub(crate) struct Interception {
    pub proxy: sandbox_egress::Interception,
    /// The directory for the files that clients trust. `workspace` creates it.
    pub directory: PathBuf,
    /// The files of the other authorities that the command trusts.
    pub authorities: Vec<PathBuf>,
    roots: Roots,
    sources: Arc<Sources>,
    notices: Vec<String>,
}

/// Puts the placeholders in the command's environment, and grants the directory. `earlier` is a job of
/// the same sandbox, whose interception is kept.
pub(super) fn plan(
    policy: &Effective,
    found: &Locations,
    earlier: Option<&Job>,
    (variables, verdicts): (&mut BTreeMap<OsString, OsString>, &mut Vec<Verdict>),
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
) -> Result<Option<Interception>, Error> {
    if !intercepts(policy) {
        return Ok(None);
    }
    let interception = match earlier.and_then(|job| job.interception.clone()) {
        Some(kept) => kept,
        None => Interception::new(policy, found, resolver, rules)?,
    };
    for name in policy.secrets().iter().map(|secret| secret.name()) {
        let placeholder = interception.proxy.placeholder(name).unwrap_or_default();
        variables.insert(name.into(), placeholder.into());
        verdicts.retain(|verdict| verdict.name != name);
        let place = verdicts.partition_point(|verdict| verdict.name.as_os_str() < OsStr::new(name));
        verdicts.insert(place, Verdict::new(name, Reason::Placeholder));
    }
    resolver.assume_directory(&interception.directory);
    let why = "the certificates that the command trusts";
    rules.push(Layer::Granted.rule(&interception.directory, RuleKind::Read, why));
    Ok(Some(interception))
}

impl Interception {
    fn new(
        policy: &Effective,
        found: &Locations,
        resolver: &mut SymlinkResolver,
        rules: &[PathRule],
    ) -> Result<Self, Error> {
        let sources = Sources::new(policy, found, resolver, rules);
        let (mut secrets, mut notices) = (Vec::new(), Vec::new());
        for secret in policy.secrets() {
            let value = sources.read(secret, &found.places.variables)?;
            if value.expose().len() < SHORTEST_DISTINCT_VALUE {
                notices.push(format!(
                    "the secret {} is so short that its hosts' responses may hold it by chance, and \
                     be changed; use a longer one",
                    secret.name()
                ));
            }
            secrets.push((secret.clone(), value));
        }
        let roots = Roots::find(&found.places.variables, &found.current)?;
        let for_hosts = roots.for_hosts()?;
        let proxy =
            sandbox_egress::Interception::new(policy.requests().clone(), secrets, for_hosts)
                .map_err(|error| Error::setup("make a certificate authority", error))?;
        Ok(Self {
            proxy,
            directory: temporary::new_run_directory(),
            roots,
            authorities: Vec::new(),
            sources: sources.into(),
            notices,
        })
    }
}

/// Takes the values out of the finished job, and points its clients at the authority.
pub(super) fn finish(job: &mut Job, asks_for_hosts: bool) {
    let Some(interception) = &job.interception else { return };
    let (mut variables, mut args) = (job.variables.clone(), job.args.clone());
    let mut notices = interception.notices.clone();
    for value in variables.values_mut() {
        job.conceal(value);
    }
    if args.iter_mut().map(|arg| job.conceal(arg)).filter(|was_found| *was_found).count() > 0 {
        notices.push(
            "an argument held a secret's value, so the command gets the placeholder there; quote the \
             variable, so that your shell does not expand it"
                .into(),
        );
    }
    let authorities =
        interception.roots.for_command(job, asks_for_hosts || job.is_session || job.is_learning);
    let warning = interception.roots.warning(job);
    trust::set_variables(&mut variables, &interception.directory);
    git_helper::add(&mut variables, job.policy.secrets());
    (job.variables, job.args) = (variables, args);
    job.notices.extend(notices);
    job.warnings.extend(warning);
    if let Some(interception) = &mut job.interception {
        interception.authorities = authorities;
    }
}

impl Job {
    /// Puts placeholders in place of the secrets' values, and returns whether there was one.
    pub(crate) fn conceal(&self, text: &mut OsString) -> bool {
        let proxy = self.interception.as_ref().map(|it| &it.proxy);
        let concealed = proxy
            .and_then(|proxy| sandbox_egress::internal::conceal(proxy, text.as_encoded_bytes()));
        concealed.map(|bytes| *text = OsString::from_vec(bytes)).is_some()
    }

    /// Gives a secret a new value, or the one that its source now has.
    pub(crate) fn renew_secret(&self, name: &str, value: Option<SecretValue>) -> Result<(), Error> {
        let secret = self.policy.secrets().iter().find(|secret| secret.name() == name);
        // The name is not quoted, since it may be a value that was given by mistake.
        let (Some(secret), Some(interception)) = (secret, &self.interception) else {
            return Err(Error::policy(
                "the session has no secret of that name; secrets and their hosts are declared when it \
                 starts",
            ));
        };
        let value = match value {
            Some(_)
                if secret.is_operators() && matches!(secret.source(), SecretSource::File(_)) =>
            {
                return Err(Error::policy(format!(
                    "the operator's secret {name} is read only from its file; renew it with no value"
                )));
            }
            Some(value) => value,
            None => interception.sources.read(secret, &BTreeMap::new())?,
        };
        interception.proxy.renew(name, value);
        Ok(())
    }
}
