//! The subcommands that describe a policy, and the handling of bad input.

#![cfg(unix)]

mod bad_input;
mod describe;
mod no_side_effects;
