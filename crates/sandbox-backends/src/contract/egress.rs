//! A run's session with the egress proxy, for any backend. It passes the policy's host rules to the
//! proxy, and reports the proxy's refusals as denials.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sandbox_egress::internal::{current_client, finish};
use sandbox_egress::{Endpoint, HostRules, Proxy, Refusal, Session, Upstream};
use sandbox_policy::{Host, NetworkMode, OnDenial};

use super::Origin;
use crate::sys::thread::lock;
use crate::{Denial, DenialKind, Error, ErrorKind, Exit, Job, Launch, Observer, Termination};

/// How long the proxy's connections get to end after the command has exited.
const DRAIN_GRACE: Duration = Duration::from_secs(2);
/// How long they get while a connected peer has yet to take the command's last bytes.
const DELIVERY_GRACE: Duration = Duration::from_secs(10);

/// A callback that decides whether to allow a host and port that no rule names.
pub(crate) type AskHost = Arc<dyn Fn(&Host, u16) -> bool + Send + Sync>;

/// The parts of a request that concern the proxy.
#[derive(Clone, Copy)]
pub(crate) struct ProxyOptions<'a> {
    /// A proxy that other runs use too.
    pub shared: Option<&'a Proxy>,
    pub ask_host: Option<&'a AskHost>,
    /// The environment that names the upstream proxy. `None` means this process's environment.
    pub environment: Option<&'a [(OsString, OsString)]>,
}

impl ProxyOptions<'_> {
    /// Returns the value of one of the caller's environment variables.
    fn variable(&self, wanted: &str) -> Option<OsString> {
        match self.environment {
            None => std::env::var_os(wanted),
            Some(all) => all.iter().rfind(|(name, _)| name == wanted).map(|it| it.1.clone()),
        }
    }
}

/// Points the proxy environment variables at `endpoint`, except those that the policy sets.
pub(crate) fn set_variables(
    variables: &mut BTreeMap<OsString, OsString>,
    job: &Job,
    endpoint: &Endpoint,
) {
    for (name, value) in endpoint.variables() {
        // A session withholds them until it is allowed a host.
        if (job.names_proxy() || job.is_session) && !job.policy_sets(name) {
            variables.insert(name.into(), value.into());
        }
    }
}

/// Binds the published ports on the host's loopback address. If a port is in use, the run is
/// refused.
pub(crate) fn bind_published(job: &Job) -> Result<Vec<(u16, TcpListener)>, Error> {
    job.policy().publish().iter().map(bind).collect()
}

fn bind(port: &u16) -> Result<(u16, TcpListener), Error> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, *port)) {
        Ok(listener) => Ok((*port, listener)),
        Err(error) => Err(Error::new(
            ErrorKind::Setup,
            format!("cannot publish port {port} on 127.0.0.1: {error}; choose another port"),
        )),
    }
}

/// A run's proxy session. Dropping it closes all of the session's connections and listeners.
pub(crate) struct Egress {
    session: OnceLock<Session>,
    shared: Option<Proxy>,
    /// A session whose network is off is refused a bad one only when a host is allowed.
    upstream: Result<Upstream, Error>,
    published: Mutex<BTreeSet<u16>>,
    rules: HostRules,
    ask: Option<AskHost>,
    #[cfg(all(unix, feature = "secrets"))]
    interception: Option<sandbox_egress::Interception>,
    /// The authorities for a whole `https://` URL. An interception has its own.
    #[cfg(all(unix, feature = "secrets"))]
    roots: Arc<dyn Fn() -> Vec<u8> + Send + Sync>,
    observer: Observer,
    on_denial: OnDenial,
    in_foreground: bool,
    /// When the run's time is up.
    deadline: Option<Instant>,
    #[cfg(feature = "learn")]
    recorder: Option<Arc<dyn super::Recorder>>,
}

impl Egress {
    pub fn new(launch: &Launch<'_>) -> Result<Self, Error> {
        let (options, policy) = (launch.proxy_options, launch.job().policy());
        let goes_out = policy.network_mode() != NetworkMode::Off;
        let may_go_out = goes_out || launch.job().is_session;
        let upstream = (may_go_out && options.shared.is_none()).then(|| upstream(launch));
        let upstream = upstream.unwrap_or_else(|| Ok(Upstream::default()));
        if launch.job().needs_proxy() {
            launch.observer.watching(DenialKind::Network);
        }
        if launch.job().interception.is_some() {
            launch.observer.watching(DenialKind::Request);
        }
        Ok(Self {
            session: OnceLock::new(),
            shared: options.shared.cloned(),
            upstream: if goes_out { Ok(upstream?) } else { upstream },
            published: Mutex::new(policy.publish().iter().copied().collect()),
            rules: policy.hosts().clone(),
            ask: options.ask_host.cloned().filter(|_| goes_out),
            #[cfg(all(unix, feature = "secrets"))]
            interception: launch.job().interception.as_ref().map(|it| it.proxy.clone()),
            #[cfg(all(unix, feature = "secrets"))]
            roots: {
                let (job, observer) = (launch.job(), launch.observer.clone());
                let is_needed = may_go_out && job.interception.is_none();
                let named = options.variable("SSL_CERT_FILE").filter(|_| is_needed);
                let tell = move |line| for_current_client(|| observer.notice(line));
                crate::resolve::interception::roots_for_urls(job, named, tell)
            },
            observer: launch.observer.clone(),
            on_denial: policy.on_denial(),
            in_foreground: launch.foreground,
            deadline: policy.timeout().and_then(|timeout| Instant::now().checked_add(timeout)),
            #[cfg(feature = "learn")]
            recorder: launch.recorder.cloned(),
        })
    }

    /// Returns the session, which the first call creates. If possible, make that call after
    /// starting the command, which would otherwise inherit a raised `RLIMIT_NOFILE`.
    pub fn session(&self) -> &Session {
        self.session.get_or_init(|| {
            let proxy = self.shared.clone().unwrap_or_else(|| {
                if self.in_foreground {
                    raise_descriptor_limit();
                }
                Proxy::builder().upstream(self.upstream.clone().unwrap_or_default()).build()
            });
            let (observer, on_denial) = (self.observer.clone(), self.on_denial);
            let session = proxy.session(self.rules.clone()).on_refusal(move |refusal| {
                if on_denial == OnDenial::Kill {
                    observer.end(Termination::NetworkDenied);
                }
                for_current_client(|| observer.deny(denial(refusal)));
            });
            #[cfg(all(unix, feature = "secrets"))]
            let session = self.intercept(session);
            #[cfg(feature = "learn")]
            let session = match self.recorder.clone() {
                Some(it) => {
                    session.on_connection(move |host, port, at| it.record_host(host, port, at))
                }
                None => session,
            };
            match self.ask.clone() {
                Some(ask) => session.ask_host(move |host, port| ask(host, port)).start(),
                None => session.start(),
            }
        })
    }

    #[cfg(all(unix, feature = "secrets"))]
    fn intercept(&self, session: sandbox_egress::SessionBuilder) -> sandbox_egress::SessionBuilder {
        let Some(interception) = &self.interception else {
            let roots = self.roots.clone();
            return session.trusted_roots(move || roots());
        };
        let (uses, warnings) = (self.observer.clone(), self.observer.clone());
        session
            .intercept(interception)
            .on_secret_use(move |name, host, port| {
                for_current_client(|| uses.count_secret_use(name, &format!("{host}:{port}")));
            })
            .on_warning(move |line| for_current_client(|| warnings.notice(line.into())))
    }

    /// Takes on the hosts and the published ports of a session's new job. `connect` reaches a port
    /// inside.
    pub fn follow(
        &self,
        job: &Job,
        connect: impl Fn(u16) -> std::io::Result<TcpStream> + Clone + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let (policy, mut published) = (job.policy(), lock(&self.published));
        if policy.network_mode() != NetworkMode::Off {
            self.upstream.as_ref().map_err(Clone::clone)?;
        }
        let new = policy.publish().iter().filter(|port| !published.contains(port));
        for (port, listener) in new.map(bind).collect::<Result<Vec<_>, _>>()? {
            let connect = connect.clone();
            let relayed = self.session().publish(listener, move || connect(port));
            relayed.map_err(|error| Error::setup(format!("publish port {port}"), error))?;
            published.insert(port);
        }
        if self.session.get().map_or(&self.rules, Session::rules) != policy.hosts() {
            self.session().set_rules(policy.hosts().clone());
        }
        Ok(())
    }

    /// Delivers the last data of a command that exited by itself, and tells the user of any that
    /// did not arrive. Call it after the process tree is gone.
    pub fn finish(&self, exit: &Exit) {
        let Some(session) = self.session.get() else { return };
        let began = Instant::now();
        let undelivered = finish(session, |has_backlog| {
            let is_patient = has_backlog && !self.is_asked_to_end();
            exit.code.is_some()
                && began.elapsed() < if is_patient { DELIVERY_GRACE } else { DRAIN_GRACE }
        });
        for peer in undelivered {
            self.observer.notice(format!(
                "what the command sent to {peer} may be incomplete: the connection ended with data \
                 still on its way; have the command wait for a reply"
            ));
        }
    }

    fn is_asked_to_end(&self) -> bool {
        #[cfg(unix)]
        if self.in_foreground && crate::sys::signals::is_interrupted() {
            return true;
        }
        self.observer.is_ending()
            || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

/// Returns the proxy in the caller's variables, or else the one that a tool is configured with.
fn upstream(launch: &Launch<'_>) -> Result<Upstream, Error> {
    let callers = |name: &str| launch.proxy_options.variable(name);
    #[cfg(unix)]
    if let Some(proxy) = &launch.job().user_config.proxy {
        let callers = |name: &str| {
            [name.into(), name.to_uppercase()]
                .iter()
                .find_map(|it| callers(it).filter(|it| !it.is_empty()))
        };
        if ["http_proxy", "https_proxy", "all_proxy"].iter().all(|it| callers(it).is_none()) {
            let mut bypass = OsString::from(proxy.bypass.join(",") + ",");
            bypass.extend(callers("no_proxy"));
            let configured = Upstream::from_variables(|name| match name {
                "all_proxy" => proxy.http.as_ref().or(proxy.https.as_ref()).map(Into::into),
                "https_proxy" => proxy.https.as_ref().map(Into::into),
                "no_proxy" => Some(bypass.clone()),
                _ => None,
            });
            // Most runs do not use the tool, so its setting must not refuse them.
            return Ok(configured.unwrap_or_else(|_| {
                launch.observer.notice(format!(
                    "the proxy in {} is not an http:// or socks5:// URL, so hosts are reached \
                     directly; correct it, or set https_proxy",
                    proxy.source
                ));
                Upstream::default()
            }));
        }
    }
    Upstream::from_variables(callers).map_err(|it| Error::new(ErrorKind::Setup, it.to_string()))
}

/// In a session, what `report` tells an observer goes to the command that made the connection.
fn for_current_client(report: impl FnOnce()) {
    match current_client() {
        Some(client) => Origin::Port(client.port()).during(report),
        None => report(),
    }
}

fn denial(refusal: &Refusal) -> Denial {
    let kind = if refusal.is_request() { DenialKind::Request } else { DenialKind::Network };
    let denial = Denial::new(kind, refusal.target(), refusal.cause().to_string());
    Denial { fix: refusal.fix(), ..denial }
}

/// Raises `RLIMIT_NOFILE`. Each proxied connection uses two file descriptors, and the usual soft
/// limit is 1024.
fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // This is the most that macOS accepts, and is enough for nearly three thousand connections.
        const WANTED: u64 = 10_240;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let raised = maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
        if current.is_some_and(|current| current < raised) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
        }
    }
}
