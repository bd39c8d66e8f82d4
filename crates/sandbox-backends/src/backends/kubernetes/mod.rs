//! The `kubernetes` backend: a pod, made and reached through `kubectl`, in which another runner
//! confines the command.
//!
//! This module supplies only the transport. The copy, the streams and the changes are those of `--via`.

mod cleanup;
mod connect;
mod guarantees;
mod kubectl;
mod lease;
mod manifest;
mod pool;
mod runner;
mod start;
mod status;
mod transport;

use sandbox_policy::internal::{check_context, restricts_remote};

use super::Driver;
use crate::contract::{Capabilities, Stages};
use crate::model::RootFs;
use crate::{Backend, Error, ErrorKind, Guarantees, Job, Launch, Process};
use guarantees::{ImageRules, Inside};
use kubectl::{CALL_TIMEOUT, Kubectl};
use manifest::Manifest;

const NAME: &str = "kubernetes";

pub(super) const DRIVER: Driver = Driver {
    capabilities: Capabilities {
        root_fs: RootFs::Image,
        sessions: true,
        restricts_absent_paths: true,
        stages: Stages::Copies,
        transport: Some(|policy| Ok(Box::new(transport::Pods::new(policy)))),
        manifest: Some(|job| Ok(format!("{:#}", Manifest::new(job.policy())?.job(0)))),
        ..Capabilities::DEFAULT
    },
    new: |_, _| Box::new(Kubernetes),
};

/// What `explain`, `check` and `doctor` ask. A run goes through the transport.
struct Kubernetes;

impl Backend for Kubernetes {
    fn name(&self) -> &str {
        NAME
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        let policy = job.policy();
        Manifest::new(policy)?;
        match &policy.kubernetes().context {
            Some(context) => check_context(policy, context)?,
            None if restricts_remote(policy) => drop(Kubectl::find(job)?),
            None => {}
        }
        let inside = Inside::expected(policy);
        pool::check(policy, inside)?;
        Ok(guarantees::expected(policy, inside, &ImageRules::of(job, policy, true)))
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        let (first, last) = match job.policy().kubernetes().pool_name() {
            Some(_) => ("take the pool's next pod, and create what is missing", "leave the pod"),
            None => ("create the Job, and wait for its pod", "delete the Job"),
        };
        let steps = [
            first,
            "copy a static runner in, unless the pod has one",
            "start `sandbox-runner serve` there through `kubectl exec`",
            "copy the workspace, run the command, and fetch its changes",
            last,
        ];
        Ok(steps.map(String::from).into())
    }

    /// Has the cluster judge the manifest, and asks for each permission. It makes no pod.
    fn probe(&self, job: &Job) -> Result<(), Error> {
        let (kubectl, manifest) = (Kubectl::find(job)?, Manifest::new(job.policy())?);
        kubectl.create(&manifest.job(0), &["--dry-run=server"])?;
        let questions = kubectl::PERMISSIONS.map(|words| {
            let words: Vec<_> = ["auth", "can-i"].into_iter().chain(words.split(' ')).collect();
            kubectl.begin(&words, Vec::new())
        });
        for (question, permission) in questions.into_iter().zip(kubectl::PERMISSIONS) {
            // It fails if the answer is no.
            question?
                .finish(CALL_TIMEOUT)
                .map_err(|_| kubectl.forbidden(&format!("cannot {permission}")))?;
        }
        Ok(())
    }

    fn launch(&self, _: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let message = "this way of running a command does not work in a pod; use another backend";
        Err(Error::new(ErrorKind::Unenforceable, message))
    }
}
