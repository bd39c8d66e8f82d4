#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod classify;
mod filter;
mod names;
pub mod snapshot;
mod verdict;

pub use filter::{Filtered, filter};
pub use sandbox_policy::{Env, Inherit};
pub use verdict::{Reason, Verdict};
