//! Finds or pulls the container image, and merges its environment variables with the job's.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use bollard::models::CreateImageInfo;
use bollard::query_parameters::CreateImageOptions;
use futures_util::StreamExt;
use sandbox_env::Reason;
use sandbox_policy::{Env, Pull};

use super::engine::{Engine, cause, has_status};
use crate::contract::image_name;
use crate::sys::signals;
use crate::{Error, ErrorKind, Job, Launch, Observer};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Image {
    /// Unlike a name, an ID cannot come to refer to another image before the container is created.
    pub id: String,
    variables: Vec<String>,
}

impl Image {
    /// Merges the environments. The job's variables override the image's, except for those that the
    /// job only inherited from the caller.
    pub fn environment(&self, job: &Job, backend: &str) -> BTreeMap<OsString, OsString> {
        let mut variables = job.environment(backend);
        let inherited = |name: &OsStr| {
            let verdict = job.verdicts.iter().find(|it| it.name == name);
            verdict.is_some_and(|it| matches!(it.reason, Reason::Core | Reason::Inherited))
                && !name.as_encoded_bytes().starts_with(b"SANDBOX_")
                && !(job.scratch.is_some() && (name == "HOME" || name == "TMPDIR"))
        };
        let pairs = self.variables.iter().filter(|it| !it.contains('\0'));
        for (name, value) in pairs.filter_map(|it| it.split_once('=')) {
            let name = OsStr::new(name);
            let removed = job.policy().env().remove.iter().any(|it| Env::name_matches(it, name));
            if !removed && (!variables.contains_key(name) || inherited(name)) {
                variables.insert(name.into(), value.into());
            }
        }
        variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        variables
    }
}

/// Returns `None` if the image is absent and the policy allows pulling it.
pub(super) fn find_local(engine: &Engine, job: &Job) -> Result<Option<Image>, Error> {
    let name = image_name(job.policy())?;
    let owned = name.to_owned();
    match engine.call(|api| async move { api.inspect_image(&owned).await }) {
        Ok(found) => Ok(Some(Image {
            id: found.id.unwrap_or_else(|| name.into()),
            variables: found.config.and_then(|config| config.env).unwrap_or_default(),
        })),
        Err(error) if !has_status(&error, 404) => {
            Err(engine.failed(format!("look up the image {name}"), &error))
        }
        Err(_) if job.policy().pull() == Pull::Never => Err(Error::policy(format!(
            "the engine has no image {name}, and pulling is off; fetch or build it, or use `--pull missing`"
        ))),
        Err(_) => Ok(None),
    }
}

pub(super) fn find_or_pull(engine: &Engine, launch: &Launch<'_>) -> Result<Image, Error> {
    let job = launch.job();
    if let Some(image) = find_local(engine, job)? {
        return Ok(image);
    }
    let name = image_name(job.policy())?;
    let failed = |why: String| {
        let kind = engine.kind.name();
        let message = format!(
            "the engine has no image {name}, and cannot pull it: {why}; check the name, or fetch it \
             with `{kind} pull`, which can log in"
        );
        Error::new(ErrorKind::Setup, message)
    };
    if !pull(engine, name, launch).map_err(|error| failed(cause(&error)))? {
        return Err(Error::new(ErrorKind::Setup, format!("interrupted while pulling {name}")));
    }
    find_local(engine, job)?.ok_or_else(|| failed("the pull ended early".into()))
}

/// Returns false if a signal interrupted the pull of a foreground run.
fn pull(engine: &Engine, name: &str, launch: &Launch<'_>) -> super::engine::ApiResult<bool> {
    let foreground = launch.foreground;
    let observer = (!foreground || io::stderr().is_terminal()).then(|| launch.observer.clone());
    let mut progress =
        Progress { name: name.into(), observer, layers: HashMap::new(), last_report: None };
    progress.report("");
    let options = CreateImageOptions { from_image: Some(with_tag(name)), ..Default::default() };
    engine.call(move |api| async move {
        let mut events = std::pin::pin!(api.create_image(Some(options), None, None));
        while !(foreground && signals::is_interrupted()) {
            match tokio::time::timeout(SIGNAL_POLL_INTERVAL, events.next()).await {
                Ok(Some(item)) => progress.update(item?),
                Ok(None) => return Ok(true),
                Err(_) => {}
            }
        }
        Ok(false)
    })
}

/// Adds `:latest` if there is no tag, because the engine would otherwise pull every tag.
fn with_tag(name: &str) -> String {
    let last = name.rsplit('/').next().unwrap_or(name);
    if last.contains(':') { name.into() } else { format!("{name}:latest") }
}

struct Progress {
    name: String,
    observer: Option<Observer>,
    /// The received and total bytes of each layer.
    layers: HashMap<String, (i64, i64)>,
    last_report: Option<Instant>,
}

impl Progress {
    fn update(&mut self, event: CreateImageInfo) {
        let bytes = event.progress_detail.and_then(|detail| detail.current.zip(detail.total));
        match (event.id, event.status.as_deref(), bytes) {
            (Some(layer), Some("Downloading"), Some(bytes)) => {
                self.layers.insert(layer, bytes);
            }
            (Some(layer), Some("Download complete"), _) => {
                self.layers.entry(layer).and_modify(|bytes| bytes.0 = bytes.1);
                return;
            }
            _ => return,
        }
        if self.last_report.is_none_or(|last_report| last_report.elapsed() >= PROGRESS_INTERVAL) {
            let sum = |pick: fn(&(i64, i64)) -> i64| {
                self.layers.values().map(|bytes| pick(bytes) as f64).sum::<f64>()
                    / f64::from(1 << 20)
            };
            self.report(&format!(": {:.1} of {:.1} MiB", sum(|it| it.0), sum(|it| it.1)));
            self.last_report = Some(Instant::now());
        }
    }

    fn report(&self, detail: &str) {
        if let Some(observer) = &self.observer {
            observer.tell_user(&format!("pulling {}{detail}", self.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::with_tag;

    #[test]
    fn only_a_name_without_tag_or_digest_gets_latest() {
        assert_eq!(with_tag("localhost:5000/tools"), "localhost:5000/tools:latest");
        assert_eq!(with_tag("tools:1"), "tools:1");
        assert_eq!(with_tag("tools@sha256:00"), "tools@sha256:00");
    }
}
