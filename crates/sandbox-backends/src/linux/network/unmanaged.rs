//! The stubs that replace the managed network in a build without the `egress` feature. Such a build
//! reports the `network` guarantee as missing for any job that needs a managed network.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::linux::init::{Init, Monitors, Script};
use crate::linux::seccomp::Filter;
use crate::{Error, Job, Launch};

pub(crate) fn check_ports(_: &Job) -> Result<(), Error> {
    Ok(())
}

pub(crate) fn replaced_files(_: &Job) -> Vec<(PathBuf, String)> {
    Vec::new()
}

pub(crate) fn open_sockets(_: &mut Script, _: &Job) {}

pub(crate) fn listen_on_known_ports(_: &mut Script, _: &Job) {}

pub(crate) fn watch_connections(_: &mut Filter, _: &Job) {}

pub(crate) fn set_variables(_: &mut BTreeMap<OsString, OsString>, _: &Job) {}

pub(crate) fn add_monitors(_: &mut Monitors, _: &Launch<'_>, _: &Arc<Init>) -> Result<(), Error> {
    Ok(())
}
