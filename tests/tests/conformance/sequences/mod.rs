//! Promises that must hold over a sequence of runs. One run plants something, and the next starts
//! with other flags, from another directory, or beside it.

mod git_repositories;

#[cfg(target_os = "linux")]
mod interrupted_runs;

#[cfg(target_os = "linux")]
mod planted_programs;

mod planted_symlinks;

mod replaced_files;

mod state_directory;

mod temporary_directories;

mod hard_links;

mod renamed_sockets;
