//! Which certificate authorities the proxy and the command trust, and how each client is told.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_policy::{Access, Effective, RequestRule, SecretRule, printable};

use crate::Error;
use crate::resolve::{Job, controlling_places, files, trusted_path};

pub(crate) const BUNDLE: &str = "ca-bundle.pem";
pub(crate) const JAVA_STORE: &str = "cacerts.jks";
pub(crate) const MAX_BUNDLE_SIZE: u64 = 8 << 20;
pub(super) const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Each client reads its own, and ignores the others. A variable beats the client's config file.
pub(super) const BUNDLE_VARIABLES: [&str; 15] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "npm_config_cafile",
];

/// Debian, Arch and NixOS; Fedora, in two places; openSUSE; Alpine and macOS.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Returns a reader of the authorities for a job that has no interception, and whose caller has this
/// `SSL_CERT_FILE`. Call it before the command starts.
///
/// Most commands never need them, so a file that cannot be used does not refuse the run. The reader
/// then trusts only the system's authorities, and gives `tell` the reason.
pub(crate) fn roots_for_urls(
    job: &Job,
    named: Option<OsString>,
    tell: impl Fn(String) + Send + Sync + 'static,
) -> Arc<dyn Fn() -> Vec<u8> + Send + Sync> {
    let of_system = || Roots::system().and_then(|it| files::read(&it, MAX_BUNDLE_SIZE).ok());
    let Some(named) = named else { return Arc::new(move || of_system().unwrap_or_default()) };
    let roots = Roots::find(&[("SSL_CERT_FILE".into(), named)].into(), &job.started_in);
    let reader = roots.and_then(|roots| match roots.writable_file(job) {
        Some(path) => Err(unreadable(path, io::Error::other("a command could have written it"))),
        None => roots.for_hosts(),
    });
    match reader {
        Ok(reader) => Arc::new(reader),
        Err(error) => Arc::new(move || {
            tell(format!(
                "{error}; the proxy verified an https:// URL against the system's authorities, so \
                 name a readable file outside the writable directories"
            ));
            of_system().unwrap_or_default()
        }),
    }
}

/// The files of authorities that are trusted outside the sandbox, without symlinks.
#[derive(Clone)]
pub(super) struct Roots {
    system: Option<PathBuf>,
    /// The caller's `SSL_CERT_FILE`, if that is another.
    named: Option<PathBuf>,
}

impl Roots {
    /// `variables` and `directory` are the caller's.
    pub fn find(variables: &BTreeMap<OsString, OsString>, directory: &Path) -> Result<Self, Error> {
        let system = Self::system();
        let named = variables.get(OsStr::new("SSL_CERT_FILE")).filter(|it| !it.is_empty());
        let named = named
            .map(|it| trusted_path(&directory.join(it)).map_err(|error| unreadable(it, error)));
        let named = named.transpose()?.filter(|path| Some(path) != system.as_ref());
        Ok(Self { system, named })
    }

    fn system() -> Option<PathBuf> {
        let found = SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.is_file());
        found.map(|path| controlling_places(path).0)
    }

    /// Returns a reader of the authorities that the real hosts are verified against. The caller's file is
    /// read now, before the command could change it.
    pub fn for_hosts(&self) -> Result<impl Fn() -> Vec<u8> + Send + Sync + use<>, Error> {
        let read = |path: &PathBuf| files::read(path, MAX_BUNDLE_SIZE);
        let named = self.named.as_ref().map(|it| read(it).map_err(|error| unreadable(it, error)));
        let (named, system) = (named.transpose()?, self.system.clone());
        Ok(move || named.clone().or_else(|| read(system.as_ref()?).ok()).unwrap_or_default())
    }

    /// Whoever can change the roots decides whom the proxy takes for a secret's host.
    pub fn warning(&self, job: &Job) -> Option<String> {
        let path = printable(self.writable_file(job)?);
        Some(format!(
            "hosts are verified against {path}, which a command can write; keep it elsewhere"
        ))
    }

    /// Returns the caller's file if this run's command can write it, or an earlier one's could.
    fn writable_file(&self, job: &Job) -> Option<&Path> {
        let is_writable =
            |it: &&Path| job.access(it) == Access::Write || job.history.root_of(it).is_some();
        self.named.as_deref().filter(is_writable)
    }

    /// Returns the files whose authorities the bundle holds too, since it replaces them for the command.
    ///
    /// The system's many are left out if the command can reach no host that would show one's
    /// certificate. That spares the start, and each client, a good part of their time.
    pub fn for_command(&self, job: &Job, may_get_more_hosts: bool) -> Vec<PathBuf> {
        let named = BUNDLE_VARIABLES.iter().filter_map(|name| job.variables.get(OsStr::new(name)));
        let named: BTreeSet<_> = named.map(|path| job.cwd.join(path)).collect();
        let named = named.iter().map(|path| controlling_places(path).0);
        let mut files: BTreeSet<_> = named.chain(job.user_config.authorities.clone()).collect();
        files.retain(|file| job.access(file) != Access::None || job.substitutes.contains_key(file));
        files.retain(|file| job.masked_files().all(|masked| masked != file));
        files.extend(self.system.iter().chain(&self.named).cloned());
        if !may_get_more_hosts && intercepts_every_host(&job.policy) {
            files.retain(|file| Some(file) != self.system.as_ref());
        }
        files.into_iter().collect()
    }
}

fn unreadable(path: impl AsRef<OsStr>, error: io::Error) -> Error {
    Error::setup(format!("read SSL_CERT_FILE, {}", printable(path)), error)
}

fn intercepts_every_host(policy: &Effective) -> bool {
    let of_secrets = policy.secrets().iter().flat_map(SecretRule::hosts);
    let intercepted: BTreeSet<_> =
        policy.requests().iter().map(RequestRule::hosts).chain(of_secrets).collect();
    !policy.hosts().is_open() && policy.hosts().allowed().iter().all(|it| intercepted.contains(it))
}

pub(super) fn set_variables(variables: &mut BTreeMap<OsString, OsString>, directory: &Path) {
    // npm reads its variables in any case.
    variables.retain(|name, _| !name.eq_ignore_ascii_case("npm_config_cafile"));
    for name in BUNDLE_VARIABLES {
        variables.insert(name.into(), directory.join(BUNDLE).into());
    }
    let options = variables.entry(JAVA_OPTIONS.into()).or_default();
    options.push(if options.is_empty() { "" } else { " " });
    let store = directory.join(JAVA_STORE);
    options.extend(["-Djavax.net.ssl.trustStore=\"".as_ref(), store.as_os_str(), "\"".as_ref()]);
}
