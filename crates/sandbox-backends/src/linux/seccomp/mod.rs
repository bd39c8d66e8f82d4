//! System call filtering: the filter, what it refuses, and the supervisor of the calls it reports.

mod filter;
mod notify;
mod restart;
mod rules;
mod supervisor;

pub(crate) use filter::{Action, Filter, Test};
pub(crate) use notify::{Call, Reply};
pub(crate) use supervisor::{Handler, Supervisor};
