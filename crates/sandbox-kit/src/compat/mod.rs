//! The protocols and formats of other tools, built on `Command`.

#[cfg(feature = "call")]
pub mod call;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "envelope")]
mod envelope;
#[cfg(feature = "import")]
pub(crate) mod import;
#[cfg(any(feature = "call", feature = "client", all(unix, feature = "snapshot")))]
mod path_search;
#[cfg(all(unix, feature = "snapshot"))]
pub mod snapshot;
