//! Finds an engine's socket as its own CLI does, and identifies the engine that listens there.

use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_policy::printable;

use crate::{Error, ErrorKind};

/// This is long because socket activation starts the engine on the first request.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EngineKind {
    Docker,
    Podman,
}

impl EngineKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Docker => "start Docker, or name its socket in DOCKER_HOST",
            Self::Podman => {
                "start `podman system service` or the podman.socket unit, or name its socket in \
                 CONTAINER_HOST"
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Unix(PathBuf),
    /// `host:port`.
    Tcp(String),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", printable(path)),
            Self::Tcp(address) => write!(f, "tcp://{}", printable(address)),
        }
    }
}

/// What a ping reveals about an engine.
pub(super) struct PingResponse {
    pub kind: EngineKind,
    /// The newest API version that the engine supports.
    pub version: (usize, usize),
    /// The UID of the process that listens on the socket, if the system reports it.
    pub owner: Option<u32>,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Returns the first candidate endpoint at which an engine of this kind responds.
pub(super) fn find(kind: EngineKind) -> Result<(Endpoint, PingResponse), Error> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    let mut failures = Vec::new();
    for endpoint in candidates(kind, &variable, rustix::process::geteuid().as_raw())? {
        failures.push(match identify(&endpoint) {
            Ok(response) if response.kind == kind => return Ok((endpoint, response)),
            Ok(PingResponse { kind: other, .. }) => format!(
                "the engine at {endpoint} is {other:?}, not {kind:?} (`--backend {}` uses it)",
                other.name()
            ),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => format!(
                "this user has no permission on {endpoint} (join the group that owns it, or use a \
                 rootless engine)"
            ),
            Err(error) => format!("no engine answers at {endpoint}: {error}"),
        });
    }
    Err(unavailable(format!("{}; {}", failures.join("; "), kind.remedy())))
}

/// Lists the endpoints to try. If the user has configured an address, it is the only one.
fn candidates(
    kind: EngineKind,
    variable: Variables<'_>,
    user: u32,
) -> Result<Vec<Endpoint>, Error> {
    let named = |name: &str| variable(name).map(|it| parse(name, &it.to_string_lossy(), variable));
    let path_under = |name: &str, path: &str| variable(name).map(|it| Path::new(&it).join(path));
    let runtime =
        variable("XDG_RUNTIME_DIR").map_or(format!("/run/user/{user}").into(), PathBuf::from);
    let (paths, shared) = match kind {
        EngineKind::Docker => {
            if let Some(endpoint) = named("DOCKER_HOST") {
                return Ok(vec![endpoint?]);
            }
            if let Some(endpoint) = docker_context(variable)? {
                return Ok(vec![endpoint]);
            }
            let rootless = (user != 0).then(|| runtime.join("docker.sock"));
            let desktop = path_under("HOME", ".docker/run/docker.sock");
            let desktop = desktop.filter(|_| cfg!(target_os = "macos"));
            ([Some("/var/run/docker.sock".into()), rootless, desktop], None)
        }
        EngineKind::Podman => {
            if let Some(endpoint) = named("CONTAINER_HOST") {
                return Ok(vec![endpoint?]);
            }
            let own = if user == 0 { Path::new("/run") } else { &runtime };
            let machine = path_under("TMPDIR", "podman/podman-machine-default-api.sock");
            let machine = machine.filter(|_| cfg!(target_os = "macos"));
            // Tools that know only Docker are pointed at Podman this way.
            let shared = named("DOCKER_HOST").and_then(Result::ok);
            ([machine, Some(own.join("podman/podman.sock")), None], shared)
        }
    };
    Ok(paths.into_iter().flatten().map(Endpoint::Unix).chain(shared).collect())
}

/// The endpoint that `docker context use` chose, unless that is the default.
fn docker_context(variable: Variables<'_>) -> Result<Option<Endpoint>, Error> {
    let in_home = || variable("HOME").map(|home| Path::new(&home).join(".docker"));
    let Some(directory) = variable("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home) else {
        return Ok(None);
    };
    let read =
        |path: PathBuf| serde_json::from_slice::<serde_json::Value>(&fs::read(path).ok()?).ok();
    let configured =
        || Some(read(directory.join("config.json"))?["currentContext"].as_str()?.to_owned());
    let name =
        variable("DOCKER_CONTEXT").map(|it| it.to_string_lossy().into_owned()).or_else(configured);
    let Some(name) = name.filter(|name| !matches!(name.as_str(), "" | "default")) else {
        return Ok(None);
    };
    let source = format!("the Docker context `{}`", printable(&name));
    for entry in fs::read_dir(directory.join("contexts/meta")).into_iter().flatten().flatten() {
        let context = read(entry.path().join("meta.json")).unwrap_or_default();
        if context["Name"] == name.as_str()
            && let Some(address) = context["Endpoints"]["docker"]["Host"].as_str()
        {
            if directory.join("contexts/tls").join(entry.file_name()).exists() {
                return Err(needs_tunnel(&source));
            }
            return parse(&source, address, variable).map(Some);
        }
    }
    Err(unavailable(format!("{source} does not exist; choose another, or set DOCKER_HOST")))
}

fn parse(source: &str, address: &str, variable: Variables<'_>) -> Result<Endpoint, Error> {
    let wants_tls = ["DOCKER_TLS_VERIFY", "DOCKER_TLS"].iter().any(|it| variable(it).is_some());
    match address.split_once("://") {
        Some(("unix", path)) if path.starts_with('/') => Ok(Endpoint::Unix(path.into())),
        Some(("ssh" | "https", _)) => Err(needs_tunnel(source)),
        Some(("tcp", _)) if wants_tls => Err(needs_tunnel(source)),
        Some(("tcp" | "http", host)) if !host.is_empty() => {
            let host = host.trim_end_matches('/');
            let has_port = host.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
            Ok(Endpoint::Tcp(if has_port { host.into() } else { format!("{host}:2375") }))
        }
        _ => Err(unavailable(format!(
            "{source} is `{}`; write unix:///PATH or tcp://HOST:PORT",
            printable(address)
        ))),
    }
}

fn needs_tunnel(source: &str) -> Error {
    unavailable(format!(
        "{source} needs TLS or SSH, which this backend does not speak; forward the engine to a \
         local port with `ssh -L`, and name that as tcp://127.0.0.1:PORT"
    ))
}

/// Pings the engine, whose response headers give its kind and version. bollard does not expose the
/// headers, and Podman takes longer to answer `/version` than to start a container.
fn identify(endpoint: &Endpoint) -> io::Result<PingResponse> {
    match endpoint {
        Endpoint::Unix(path) => {
            let socket = UnixStream::connect(path)?;
            socket.set_read_timeout(Some(READ_TIMEOUT))?;
            #[cfg(target_os = "linux")]
            let owner = Some(crate::sys::socket::peer_credentials(&socket)?.uid());
            #[cfg(not(target_os = "linux"))]
            let owner = None;
            ping(socket, owner)
        }
        Endpoint::Tcp(address) => {
            let mut socket = Err(io::ErrorKind::NotFound.into());
            for address in address.to_socket_addrs()? {
                socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
            }
            let socket = socket?;
            socket.set_read_timeout(Some(READ_TIMEOUT))?;
            ping(socket, None)
        }
    }
}

fn ping(mut socket: impl Read + Write, owner: Option<u32>) -> io::Result<PingResponse> {
    socket.write_all(b"GET /_ping HTTP/1.1\r\nHost: engine\r\nConnection: close\r\n\r\n")?;
    let (mut kind, mut version) = (EngineKind::Docker, None);
    for line in BufReader::new(socket.take(16 << 10)).lines() {
        let line = line?.to_ascii_lowercase();
        match line.split_once(':') {
            Some(("api-version", number)) => {
                let parts = number.trim().split_once('.');
                version =
                    parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
            }
            Some(("libpod-api-version", _)) => kind = EngineKind::Podman,
            None if line.is_empty() => break,
            _ => {}
        }
    }
    let version = version.ok_or_else(|| io::Error::other("its answer is not an engine's"))?;
    Ok(PingResponse { kind, version, owner })
}

pub(super) fn unavailable(message: String) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn candidate_list(kind: EngineKind, user: u32, variables: &[(&str, &str)]) -> String {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        match candidates(kind, &variable, user) {
            Ok(found) => found.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_engine_is_sought_where_its_cli_would_look() {
        use EngineKind::{Docker, Podman};
        let both = [("DOCKER_HOST", "tcp://d"), ("CONTAINER_HOST", "unix:///p")];
        let runtime = [("XDG_RUNTIME_DIR", "/r")];
        assert_eq!(candidate_list(Docker, 0, &[]), "unix:///var/run/docker.sock");
        assert_eq!(
            candidate_list(Docker, 7, &runtime),
            "unix:///var/run/docker.sock unix:///r/docker.sock"
        );
        assert_eq!(candidate_list(Docker, 7, &both), "tcp://d:2375");
        assert_eq!(candidate_list(Podman, 0, &runtime), "unix:///run/podman/podman.sock");
        assert_eq!(candidate_list(Podman, 7, &both), "unix:///p");
        assert_eq!(
            candidate_list(Podman, 7, &both[..1]),
            "unix:///run/user/7/podman/podman.sock tcp://d:2375"
        );
    }

    #[test]
    fn an_address_that_wants_encryption_is_never_used_in_the_clear() {
        for address in ["tcp://d:2376", "ssh://d", "https://d"] {
            let variables = [("DOCKER_HOST", address), ("DOCKER_TLS_VERIFY", "1")];
            assert!(candidate_list(EngineKind::Docker, 0, &variables).contains("needs TLS or SSH"));
        }
        assert!(
            candidate_list(EngineKind::Docker, 0, &[("DOCKER_HOST", "/a")])
                .contains("write unix:///PATH")
        );
    }

    #[test]
    fn the_current_context_is_followed() {
        let directory = tempfile::tempdir().unwrap();
        let meta = directory.path().join("contexts/meta/1f");
        fs::create_dir_all(&meta).unwrap();
        let context = r#"{"Name":"mine","Endpoints":{"docker":{"Host":"unix:///mine"}}}"#;
        fs::write(meta.join("meta.json"), context).unwrap();
        fs::write(directory.path().join("config.json"), r#"{"currentContext":"mine"}"#).unwrap();
        let config = ("DOCKER_CONFIG", directory.path().to_str().unwrap());
        assert_eq!(candidate_list(EngineKind::Docker, 0, &[config]), "unix:///mine");
        let other = candidate_list(EngineKind::Docker, 0, &[config, ("DOCKER_CONTEXT", "other")]);
        assert!(other.contains("`other` does not exist"), "{other}");
    }
}
