//! The `learn` command, which runs a trusted command and writes the policy that it needs.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use sandbox_kit::internal::prepare_output_file;
use sandbox_kit::policy::printable;
use sandbox_kit::{Error, ErrorKind};

use crate::console;
use crate::options::PolicyOptions;

/// How many undecided entries are listed on stderr. The policy file has them all.
const MAX_NAMED: usize = 5;

#[derive(Debug, Args)]
pub struct LearnArgs {
    /// Where to write the policy, which adds to the options given here
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
    /// The program and its arguments; it gets all your files and the network
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn learn(args: &LearnArgs) -> Result<i32, Error> {
    let name = printable(&args.output);
    let file = prepare_output_file(&args.output)?;
    let may_exist = args.force || file.is_stream();
    let check_absent = || match !may_exist && args.output.symlink_metadata().is_ok() {
        true => Err(format!("{name} exists; --force replaces it")),
        false => Ok(()),
    };
    let refusal = |message| Error::new(ErrorKind::InvalidArgument, message);
    check_absent().map_err(refusal)?;
    let mut command = args.policy.command(&args.command)?;
    let learnt =
        command.foreground(true).on_notice(|notice| console::message(notice)).learn_unconfined()?;
    let (draft, report) = (&learnt.draft, &learnt.output.report);
    report.denial_summary().into_iter().for_each(console::message);

    let written = check_absent().and_then(|()| {
        let written = file.write(draft.to_string().as_bytes(), 0o666);
        written.map_err(|error| format!("cannot write {name}: {error}"))
    });
    // The run may have taken a long time, so the error includes the policy rather than losing it.
    written.map_err(|why| refusal(format!("{why}. The policy was to be:\n{draft}")))?;
    console::message(format!("wrote {name}; read it, then add it to these options with --policy"));
    for (entry, why) in draft.undecided().take(MAX_NAMED) {
        console::message(format!("left as a comment for you to decide: {entry} ({why})"));
    }
    if let more @ 1.. = draft.undecided().skip(MAX_NAMED).count() {
        console::message(format!("{more} more are left as comments"));
    }
    if !report.success() {
        console::message("the command failed, so it may need more than it was seen to use");
    } else if !draft.is_complete() {
        console::message(
            "the command used more than could be recorded, so the policy lacks some of it",
        );
    }
    Ok(report.exit_status())
}
