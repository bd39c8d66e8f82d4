//! The transport of `--via`: a command of the user's, such as `ssh build-7`.

use std::ffi::OsStr;

use sandbox_policy::internal::{check_transport, split_words};
use sandbox_policy::{Effective, printable};

use super::invalid;
use crate::contract::transport::{self, Connection, FarSide, Transport};
use crate::{Error, Job, Observer};

pub(super) struct Via {
    words: Vec<String>,
}

impl Via {
    pub fn new(command: &OsStr, policy: &Effective) -> Result<Self, Error> {
        let text = command.to_str().ok_or_else(|| invalid("--via is not UTF-8"))?;
        let words = split_words(text).map_err(|error| invalid(&format!("--via: {error}")))?;
        check_transport(policy, &words)?;
        Ok(Self { words })
    }
}

impl Transport for Via {
    fn connect(
        &self,
        job: &Job,
        _: Option<&std::path::Path>,
        _: &Observer,
    ) -> Result<Connection, Error> {
        let program = transport::find_program(job, self.words[0].as_ref())?;
        let mut command = transport::command(job, &program);
        command.args(&self.words[1..]).args(["sandbox-runner", "serve"]);
        // Options can be long, and the machine comes last.
        let shown = match &self.words[..] {
            [first, _, _, _, .., last] => format!("{first} ... {last}"),
            words => words.join(" "),
        };
        let (name, process) = (format!("`{}`", printable(shown)), transport::spawn(command)?);
        Ok(Connection { name, process, far_side: Box::new(UsersMachine) })
    }
}

/// Nothing was made on it that must be removed, since `serve` cleans up after itself.
struct UsersMachine;

impl FarSide for UsersMachine {}
