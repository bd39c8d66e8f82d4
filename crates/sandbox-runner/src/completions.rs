//! The `completions` command.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Command, CommandFactory, ValueEnum, ValueHint};
use clap_complete::{Generator, shells};
use sandbox_kit::policy::internal::BACKEND_NAMES;
use sandbox_kit::policy::{Inherit, OnDenial, OnMaxOutput, Pull};
use sandbox_kit::{Error, Guarantee, Preset};

use crate::cli::Cli;
use crate::console;

#[derive(Debug, Args)]
pub struct CompletionsArgs {
    /// The shell that is to read the script
    shell: Shell,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Powershell,
    Zsh,
}

pub fn print(args: &CompletionsArgs) -> Result<i32, Error> {
    let generator: &dyn Generator = match args.shell {
        Shell::Bash => &shells::Bash,
        Shell::Fish => &shells::Fish,
        Shell::Powershell => &shells::PowerShell,
        Shell::Zsh => &shells::Zsh,
    };
    let mut cli = with_values(Cli::command()).bin_name("sandbox-runner");
    cli.build();
    let mut script = Vec::new();
    generator.generate(&cli, &mut script);
    // For bash, clap_complete encodes the hyphen in the program's name in two different ways, so
    // without this nothing would be completed after a subcommand.
    let script = String::from_utf8_lossy(&script);
    console::print(script.replace("sandbox__subcmd__runner", "sandbox__runner").trim())
}

/// Tells clap the possible values of flags that the policy crate parses. This is done only here, so
/// that it does not slow down an ordinary start.
fn with_values(command: Command) -> Command {
    command.mut_args(offer_values).mut_subcommands(with_values)
}

fn offer_values(arg: Arg) -> Arg {
    fn keywords<T: Copy>(all: &[T], keyword: fn(T) -> &'static str) -> Vec<&'static str> {
        all.iter().copied().map(keyword).collect()
    }
    let values = match arg.get_long() {
        Some("backend") => BACKEND_NAMES.iter().map(|names| names[0]).chain(["auto"]).collect(),
        Some("inherit-env") => keywords(Inherit::ALL, Inherit::as_str),
        Some("on-denial") => keywords(OnDenial::ALL, OnDenial::as_str),
        Some("on-max-output") => keywords(OnMaxOutput::ALL, OnMaxOutput::as_str),
        Some("preset") => keywords(Preset::ALL, Preset::as_str),
        Some("pull") => keywords(Pull::ALL, Pull::as_str),
        Some("require" | "waive") => keywords(Guarantee::ALL, Guarantee::as_str),
        _ if arg.is_last_set() => return arg.value_hint(ValueHint::CommandName),
        _ => return arg,
    };
    arg.value_parser(PossibleValuesParser::new(values))
}
