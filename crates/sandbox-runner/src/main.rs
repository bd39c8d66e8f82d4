//! The `sandbox-runner` command line. It parses arguments and prints results; `sandbox-kit` does
//! the work.

#![forbid(unsafe_code)]

mod call;
#[cfg(unix)]
mod changes;
mod check;
mod cli;
mod completions;
mod console;
mod doctor;
mod exec;
mod explain;
mod import;
#[cfg(feature = "learn")]
mod learn;
#[cfg(test)]
mod man_pages;
mod options;
mod report_file;
mod run;
mod schema;
mod serve;
mod session;
mod snapshot;
#[cfg(unix)]
mod state;
mod stderr_queue;
mod summary;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ContextKind;
use sandbox_kit::{Error, ErrorKind};

use cli::{Action, Cli};

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    sandbox_kit::internal::use_built_in_name_services();
    #[cfg(unix)]
    let _guard = sandbox_kit::internal::FileSizeGuard::hold();
    let args: Vec<OsString> = std::env::args_os().collect();
    let status = exec::run_as_alias(&args).unwrap_or_else(|| match cli::parse(&args) {
        Ok(cli) => dispatch(cli).unwrap_or_else(|error| {
            console::message(&error);
            error.exit_status()
        }),
        Err(help) if !help.use_stderr() => i32::from(help.print().is_err()),
        Err(error) => usage_error(&error, &args),
    });
    stderr_queue::flush();
    // An exit status exceeds one byte only on Windows.
    u8::try_from(status).map_or_else(|_| std::process::exit(status), ExitCode::from)
}

fn dispatch(cli: Cli) -> Result<i32, Error> {
    match cli.action.unwrap_or(Action::Run(cli.run)) {
        Action::Run(args) => run::run(&args),
        Action::Session(action) => session::dispatch(action),
        Action::Serve => serve::serve(),
        Action::Check(args) => check::check(&args),
        Action::Explain(args) => explain::explain(&args),
        Action::Doctor(args) => doctor::doctor(&args),
        #[cfg(feature = "learn")]
        Action::Learn(args) => learn::learn(&args),
        Action::Call(args) => call::call(&args),
        Action::Snapshot(args) => snapshot::take(&args),
        Action::Import(args) => import::import(&args),
        #[cfg(unix)]
        Action::Diff(args) => changes::diff(&args),
        #[cfg(unix)]
        Action::Undo(args) => changes::undo(&args),
        #[cfg(unix)]
        Action::Stage(args) => changes::stage(&args),
        #[cfg(unix)]
        Action::State(args) => state::state(&args),
        Action::Schema(args) => schema::print(&args),
        Action::Completions(args) => completions::print(&args),
    }
}

fn usage_error(error: &clap::Error, args: &[OsString]) -> i32 {
    let text = error.to_string();
    let lines: Vec<_> = text.trim_end().lines().map(sandbox_kit::policy::printable).collect();
    let mut text = lines.join("\n");
    if error.kind() == clap::error::ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|it| !it.to_string().starts_with('-'))
    {
        text = text.replacen('\n', "; a program goes after `--`\n", 1);
    }
    let error = Error::new(ErrorKind::InvalidArgument, text.trim_start_matches("error: "));
    console::message(&error);
    if let Some(Ok(file)) = cli::report_path(args).map(|it| report_file::ReportFile::open(&it)) {
        file.write(&error.clone().into());
    }
    error.exit_status()
}
