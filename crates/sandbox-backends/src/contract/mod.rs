//! What a backend must provide, and what it is given to work with.

mod backend;
mod capabilities;
#[cfg(feature = "egress")]
pub(crate) mod egress;
mod image;
#[cfg(windows)]
mod job_object;
mod launch;
mod observer;
mod origin;
mod process;
#[cfg(unix)]
mod process_group;
#[cfg(feature = "learn")]
mod recorder;
#[cfg(unix)]
mod session;
mod spawn;
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
pub(crate) mod transport;

pub use backend::Backend;
pub(crate) use capabilities::{Capabilities, Stages};
pub(crate) use image::image_name;
pub use launch::Launch;
#[cfg(target_os = "linux")]
pub(crate) use launch::OutputMeter;
pub(crate) use launch::Terminal;
pub use observer::Observer;
pub(crate) use origin::Origin;
pub use process::Process;
pub(crate) use process::SHORT_RUN;
#[cfg(feature = "learn")]
pub(crate) use recorder::Recorder;
#[cfg(unix)]
pub(crate) use session::{Followed, Follower, Renewal, SessionLaunch};
