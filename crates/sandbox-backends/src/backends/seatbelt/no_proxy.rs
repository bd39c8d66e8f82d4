//! A build without the `egress` feature has no proxy, so a filtered network is off.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::{Error, Exit, Job, Launch};

pub(super) enum Proxy {}

impl Proxy {
    pub fn start(_launch: &Launch<'_>) -> Result<Option<Self>, Error> {
        Ok(None)
    }

    pub fn ports(&self, _job: &Job) -> Vec<u16> {
        match *self {}
    }

    pub fn variables(&self, _job: &Job) -> BTreeMap<OsString, OsString> {
        match *self {}
    }

    pub fn finish(&self, _exit: &Exit) {
        match *self {}
    }
}
