//! The `--exec` option, and the command line that the runner accepts under the name
//! `mandala-sandbox`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use sandbox_kit::policy::{Envelope, printable};
use sandbox_kit::{Command, Error, ErrorKind, Report};

use crate::report_file::ReportFile;
use crate::run;

/// `EX_USAGE` of `sysexits.h`, which the protocol's clients take to mean a bad envelope.
const BAD_ENVELOPE: i32 = 64;
const ALIAS: &str = "mandala-sandbox";

pub fn parse(json: &OsStr) -> Result<Envelope, Error> {
    let bad =
        |cause: &str| Error::new(ErrorKind::InvalidArgument, format!("bad envelope: {cause}"));
    let text = json.to_str().ok_or_else(|| bad("it is not UTF-8"))?;
    Envelope::from_json(text).map_err(|error| bad(error.message()))
}

pub fn refuse(error: Error, file: Option<ReportFile>) -> i32 {
    run::finish(&error.into(), file);
    BAD_ENVELOPE
}

/// Runs `mandala-sandbox [--net] CMD...` and returns the exit status. Returns `None` for any other
/// command line.
pub fn run_as_alias(args: &[OsString]) -> Option<i32> {
    let (name, argv) = args.split_first()?;
    let is_runner_flag = |word: &OsString| {
        let flag = word.to_str().and_then(|word| word.split('=').next());
        matches!(flag, Some("--exec" | "--help" | "-h" | "--version" | "-V"))
    };
    if Path::new(name).file_stem()? != ALIAS || argv.first().is_some_and(is_runner_flag) {
        return None;
    }
    let net = argv.first().is_some_and(|word| word == "--net");
    let (program, args) = match &argv[usize::from(net)..] {
        [separator, program, args @ ..] if separator == "--" => (program, args),
        [program, args @ ..] if !program.as_encoded_bytes().starts_with(b"-") => (program, args),
        rest => {
            let found = rest.first().map_or("nothing".into(), printable);
            let usage = format!("usage: {ALIAS} [--net] CMD... or {ALIAS} --exec JSON");
            let message = format!("expected a command and found {found}; {usage}");
            return Some(refuse(Error::new(ErrorKind::InvalidArgument, message), None));
        }
    };
    let Some(program) = program.to_str() else {
        let error = Error::new(ErrorKind::InvalidArgument, "the program's name is not UTF-8");
        return Some(refuse(error, None));
    };
    let mut envelope = Envelope::new(program, [""; 0]);
    envelope.net = net;
    let report = Command::from_envelope(&envelope).and_then(|mut command| {
        command.args(args);
        run::run_in_foreground(command)
    });
    Some(run::finish(&report.unwrap_or_else(Report::from), None))
}
