//! The commands and their arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::options::PolicyOptions;

pub const INTRODUCTION: &str = "\
By default the current directory is writable, the system and your toolchains
are readable, the rest of your home is hidden, the network is off, and secrets
are dropped from the environment.

Examples:
  sandbox-runner -- make test
  sandbox-runner --allow-host example.com --read ~/data -- ./fetch.sh
  sandbox-runner --deny '**/.env' --timeout 5m -- npm test
  sandbox-runner --checkpoint -- ./upgrade.sh    # then `diff` or `undo`
  sandbox-runner --audit -- ./failing.sh         # says what was denied
  sandbox-runner --preset agent -- bash          # a coding agent's shell";

const SESSION_EXAMPLES: &str = "\
Examples:
  sandbox-runner session start --name dev --allow-host example.com
  sandbox-runner session exec dev -- make test
  sandbox-runner session shell dev -- 'cd src && export A=1'
  sandbox-runner session stop dev";

#[cfg(unix)]
const CHANGES_EXAMPLES: &str = "\
Examples:
  sandbox-runner --checkpoint -- ./upgrade.sh
  sandbox-runner diff --stat
  sandbox-runner undo";

#[cfg(unix)]
const STAGE_EXAMPLES: &str = "\
Examples:
  sandbox-runner --stage try -- ./upgrade.sh
  sandbox-runner diff --stage try
  sandbox-runner stage apply try";

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  sandbox-runner explain --preset agent
  sandbox-runner explain --path ~/.ssh --host example.com";

#[cfg(feature = "learn")]
const LEARN_EXAMPLES: &str = "\
Examples:
  sandbox-runner learn --output build.toml -- make
  sandbox-runner --policy build.toml -- make";

const AFTER_HELP: &str = "\
`sandbox-runner COMMAND --help` describes each command.
The policy file that SANDBOX_POLICY names always applies.

Exit status: the command's own, or 128+N for signal N; 124 timed out;
125 never started; 126 cannot be executed; 127 not found; 137 killed for
memory, output or a network denial.";

/// Runs a command that you do not trust, confined to what a policy grants.
#[derive(Debug, Default, Parser)]
#[command(
    name = "sandbox-runner",
    version,
    help_template = "{about-with-newline}\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}",
    before_help = INTRODUCTION,
    override_usage = "sandbox-runner [run] [OPTIONS] -- PROGRAM [ARG]...\n       sandbox-runner COMMAND [OPTIONS]",
    after_help = AFTER_HELP,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    args_override_self = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Run a command (the default)
    #[command(after_help = INTRODUCTION)]
    Run(RunArgs),
    /// Keep one sandbox for many commands, which share its /tmp, its loopback and its processes
    #[command(subcommand, after_help = SESSION_EXAMPLES)]
    Session(crate::session::SessionAction),
    /// Show what the latest run with --checkpoint changed, or what a stage would change
    #[cfg(unix)]
    #[command(after_help = CHANGES_EXAMPLES)]
    Diff(crate::changes::DiffArgs),
    /// Take back the latest run with --checkpoint, or the latest apply of a stage
    #[cfg(unix)]
    #[command(after_help = CHANGES_EXAMPLES)]
    Undo(crate::changes::UndoArgs),
    /// List, apply, discard or fork the stages that runs with --stage have written
    #[cfg(unix)]
    #[command(after_help = STAGE_EXAMPLES)]
    Stage(crate::changes::StageArgs),
    /// Show what would be readable, writable, reachable and passed on, and which rule says so
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain(crate::explain::ExplainArgs),
    /// Check that a policy is valid and can be enforced here
    Check(crate::check::CheckArgs),
    /// Show what each backend can enforce on this host, and how to close the gaps
    Doctor(crate::doctor::DoctorArgs),
    /// Run a command that you trust, unconfined, and write the policy that it needs
    #[cfg(feature = "learn")]
    #[command(after_help = LEARN_EXAMPLES)]
    Learn(crate::learn::LearnArgs),
    /// Print the settings of another sandbox as a policy
    Import(crate::import::ImportArgs),
    /// List what runs have kept for each workspace, or reset the homes and caches
    #[cfg(unix)]
    State(crate::state::StateArgs),
    /// Run commands and sessions for a program that speaks JSON-RPC on standard input and output
    Serve,
    /// Give a module the JSON value on standard input, and print its JSON answer
    Call(crate::call::CallArgs),
    /// Run a shell's start-up files once, confined, and store their effect for --snapshot
    Snapshot(crate::snapshot::SnapshotArgs),
    /// Print the JSON Schema of policy files
    Schema(crate::schema::SchemaArgs),
    /// Print a script that completes these commands and flags in a shell
    Completions(crate::completions::CompletionsArgs),
}

#[derive(Debug, Default, Args)]
pub struct RunArgs {
    /// Write what happened as JSON, however the run ends
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, required_unless_present = "exec", value_name = "PROGRAM")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub policy: PolicyOptions,
    /// Run the command of a wm-sandbox-exec-v1 envelope; a bad one exits with 64
    #[arg(long, value_name = "JSON", num_args = 0..=1, default_missing_value = "", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["command", "snapshot"], help_heading = "Compatibility")]
    pub exec: Option<OsString>,
    /// Take PROGRAM as a script, and run it in the shell state that this file holds
    #[arg(long, value_name = "FILE", requires = "shell", help_heading = "Compatibility")]
    pub snapshot: Option<PathBuf>,
    /// The shell for --snapshot: bash, zsh or sh, or the path of one
    #[arg(long, requires = "snapshot", help_heading = "Compatibility")]
    pub shell: Option<OsString>,
}

/// Parses the command line. Building clap's full parser takes a tenth of the time of a run, so the
/// arguments are first tried as those of `run` alone.
pub fn parse(args: &[OsString]) -> Result<Cli, clap::Error> {
    let argv = args.get(1..).unwrap_or_default();
    if let Some(action) =
        argv.strip_prefix(&["session".into()]).and_then(crate::session::parse_quickly)
    {
        return Ok(Cli { action: Some(Action::Session(action)), ..Cli::default() });
    }
    let argv = argv.strip_prefix(&["run".into()]).unwrap_or(argv);
    let run = match argv {
        [first, command @ ..] if first == "--" && !command.is_empty() => {
            Some(RunArgs { command: command.to_vec(), ..RunArgs::default() })
        }
        [first, ..] if first.as_encoded_bytes().starts_with(b"--") => parse_alone(argv).ok(),
        _ => None,
    };
    run.map_or_else(|| Cli::try_parse_from(args), |run| Ok(Cli { run, ..Cli::default() }))
}

/// Parses `words` as these arguments, with no other command and no `--help`.
pub fn parse_alone<T: Args>(words: &[OsString]) -> Result<T, clap::Error> {
    let parser = clap::Command::new("sandbox-runner").no_binary_name(true);
    let parser = T::augment_args(parser.args_override_self(true).disable_help_flag(true));
    T::from_arg_matches_mut(&mut parser.try_get_matches_from(words)?)
}

/// Finds the value of `--report` in a command line that does not parse.
pub fn report_path(args: &[OsString]) -> Option<PathBuf> {
    let own = args.split(|arg| arg == "--").next()?;
    let joined = own.iter().find_map(|arg| arg.to_str()?.strip_prefix("--report="));
    let separate = own.windows(2).find(|pair| pair[0] == "--report").map(|pair| &pair[1]);
    let is_flag = |arg: &&OsString| arg.as_encoded_bytes().starts_with(b"-");
    joined.map(PathBuf::from).or(separate.filter(|arg| !is_flag(arg)).map(PathBuf::from))
}
