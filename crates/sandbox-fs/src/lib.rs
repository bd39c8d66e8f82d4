#![doc = include_str!("../README.md")]
#![cfg(unix)]
#![forbid(unsafe_code)]

mod dir;
mod metadata;
mod read;
mod remove;
mod write;

pub use dir::Dir;
pub use metadata::{FileType, Metadata};
pub use write::{Permissions, random_name};
