//! Stands in for the module of this name in `sandbox-backends`, whose parsers use each other.

#![allow(unused, reason = "each target uses only a part")]

#[path = "../../../../../crates/sandbox-backends/src/resolve/fields.rs"]
pub(crate) mod fields;
pub(crate) mod git;
#[path = "../../../../../crates/sandbox-backends/src/resolve/stamp.rs"]
mod stamp;
