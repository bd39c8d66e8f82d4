//! Memory, CPU and process limits for an init's descendants, on every Linux backend.
//!
//! A backend reports their guarantees with [`Limits::state`], passes them to `confine::script`, and
//! calls [`Limits::add_monitors`] before it starts the command.

mod cgroup;
mod forks;
mod sampler;
mod throttle;

use sandbox_policy::{Access, Guarantee};

pub(crate) use cgroup::RunCgroups;
use cgroup::{Cgroups, Controller};
use forks::ForkCounter;
use sampler::Sampler;
use throttle::Throttle;

use super::confine::Purpose;
use super::init::{Init, Monitors, Script};
use super::seccomp::Filter;
use crate::sys::process_tree;
use crate::{Error, ErrorKind, Guarantees, Job, Observer};

/// Returns advice on how to get cgroups, for a limit that is only approximated without them.
pub(crate) fn remedy(guarantee: Guarantee) -> Option<&'static str> {
    matches!(guarantee, Guarantee::Memory | Guarantee::Cpus | Guarantee::Pids).then_some(
        "start the caller in a cgroup of its own (`systemd-run --user --scope -p Delegate=yes`), or \
         give its container a writable /sys/fs/cgroup",
    )
}

/// How a backend isolates the command, which decides how processes are counted without a cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "each backend names one")]
pub(crate) enum Isolation {
    /// A user namespace that holds only the init and its descendants, and a seccomp filter.
    UserNamespace,
    /// A seccomp filter.
    Seccomp,
    /// Neither. [`Limits::apply`] installs a filter if it needs one.
    Unconfined,
}

/// How a limit is enforced without a cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fallback {
    Sampling { bytes: u64 },
    Throttling { cpus: f64 },
    Rlimit { pids: u32 },
    CountingForks { pids: u32 },
}

impl Fallback {
    fn description(self) -> &'static str {
        match self {
            Self::Sampling { .. } => {
                "the processes' memory is sampled: it can exceed the limit between two samples, and \
                 memory that no process maps is not seen outside the private directories"
            }
            Self::Throttling { .. } => {
                "the processes are pinned to that many CPUs and paused when they exceed their share"
            }
            Self::Rlimit { .. } => {
                "RLIMIT_NPROC counts within the sandbox's user namespace, and failed forks are not reported"
            }
            Self::CountingForks { .. } => {
                "each fork waits for the supervisor to count it, and a signal can interrupt that wait"
            }
        }
    }
}

/// How one job's limits are enforced on this host.
pub(crate) struct Limits<'a> {
    job: &'a Job,
    cgroups: &'a Cgroups,
    isolation: Isolation,
}

impl<'a> Limits<'a> {
    pub fn new(job: &'a Job, cgroups: &'a RunCgroups, isolation: Isolation) -> Self {
        Self { job, cgroups: cgroups.get(job.policy()), isolation }
    }

    /// Reports the `memory`, `cpus` and `pids` guarantees.
    pub fn state(&self, guarantees: &mut Guarantees) {
        for (guarantee, controller) in [
            (Guarantee::Memory, Controller::Memory),
            (Guarantee::Cpus, Controller::Cpu),
            (Guarantee::Pids, Controller::Pids),
        ] {
            match (self.cgroups.with(controller), self.fallback(controller)) {
                (Some(_), _) if self.isolation == Isolation::Unconfined => {
                    guarantees.approximate(guarantee, "an unconfined command can leave its cgroup")
                }
                (Some(group), _) if self.job.access(group.path()) == Access::Write => guarantees
                    .approximate(guarantee, "the policy lets the command write to its own cgroup"),
                (Some(group), _) if group.ignores_swap && controller == Controller::Memory => {
                    guarantees.approximate(guarantee, "this kernel's cgroups do not count swap")
                }
                (_, Some(_)) if !process_tree::is_possible() => guarantees
                    .missing(guarantee, "no cgroup is delegated, and /proc lists no children"),
                (_, Some(fallback)) => guarantees.approximate(
                    guarantee,
                    format!("no cgroup is delegated, so {}", fallback.description()),
                ),
                // Either a cgroup enforces the limit, or the policy does not set it.
                (_, None) => guarantees.enforced([guarantee]),
            };
        }
    }

    /// Adds the command's steps, and attaches the file descriptors that they need.
    pub fn apply(&self, script: &mut Script, purpose: Purpose<'_>) {
        self.cgroups.join(script, purpose);
        for fallback in self.fallbacks() {
            match fallback {
                Fallback::Throttling { cpus } => throttle::set_affinity(script, cpus),
                Fallback::Rlimit { pids } => forks::set_rlimit(script, pids),
                Fallback::CountingForks { .. } if self.isolation == Isolation::Unconfined => {
                    forks::install_own_filter(script);
                }
                Fallback::CountingForks { .. } | Fallback::Sampling { .. } => {}
            }
        }
    }

    /// Makes `filter` intercept forks, if they have to be counted.
    pub fn restrict(&self, filter: &mut Filter) {
        if let Some(Fallback::CountingForks { .. }) = self.fallback(Controller::Pids) {
            forks::intercept_forks(filter);
        }
    }

    /// Adds the watchers and handlers for the limits. The init's process id must be known.
    pub fn add_monitors(
        &self,
        monitors: &mut Monitors,
        init: &Init,
        observer: &Observer,
    ) -> Result<(), Error> {
        let unknown = "cannot apply the limits: the id of the sandbox's init is not known";
        let pid = || init.pid().ok_or_else(|| Error::new(ErrorKind::Setup, unknown));
        self.cgroups.move_init_to_scope(pid)?;
        self.cgroups.watch(monitors, self.job.policy(), observer);
        let mut sampler = Sampler::new(observer);
        for fallback in self.fallbacks() {
            let init = pid()?;
            match fallback {
                Fallback::Sampling { bytes } => sampler.memory_limit = Some(bytes),
                Fallback::Rlimit { pids } => sampler.pids_limit = Some(pids),
                Fallback::Throttling { cpus } => {
                    monitors.watchers.push(Box::new(Throttle::new(init, cpus)));
                }
                Fallback::CountingForks { pids } => {
                    monitors.handlers.push(Box::new(ForkCounter::new(init, pids, observer)));
                }
            }
        }
        // The sampler runs even without a limit, to measure the peak for the report.
        if self.cgroups.with(Controller::Memory).is_none() {
            monitors.watchers.push(Box::new(sampler));
        }
        Ok(())
    }

    fn fallbacks(&self) -> impl Iterator<Item = Fallback> {
        Controller::ALL.into_iter().filter_map(|controller| self.fallback(controller))
    }

    fn fallback(&self, controller: Controller) -> Option<Fallback> {
        if self.cgroups.with(controller).is_some() {
            return None;
        }
        let policy = self.job.policy();
        Some(match controller {
            Controller::Memory => Fallback::Sampling { bytes: policy.memory()? },
            Controller::Cpu => Fallback::Throttling { cpus: policy.cpus()? },
            Controller::Pids => {
                let pids = policy.pids()?;
                // Without a user namespace, `RLIMIT_NPROC` would count all of the user's processes.
                // It never applies to root.
                if self.isolation == Isolation::UserNamespace
                    && !rustix::process::getuid().is_root()
                {
                    Fallback::Rlimit { pids }
                } else {
                    Fallback::CountingForks { pids }
                }
            }
        })
    }
}
