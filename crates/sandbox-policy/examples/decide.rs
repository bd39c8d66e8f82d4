//! Prints a policy file in its plain spelling, and what it allows for each further argument.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandbox_policy::{Layers, MAX_POLICY_BYTES, Places, Policy, printable};

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("decide: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let file = arguments.next().ok_or("usage: decide POLICY [PATH...]")?;
    let effective = Layers::default().push_file(&file, read)?.merge()?;
    print!("{}", Policy::from_bytes(&read(&file)?.1, &file)?.to_toml()?);

    let mut places = Places::default();
    places.base = std::env::current_dir()?;
    places.home = std::env::home_dir();
    places.system = true;
    places.variables = std::env::vars_os().collect();
    places.base = places.absolute(effective.workspace().unwrap_or(Path::new(".")))?;
    places.workspaces.push(places.base.clone());

    let rules = effective.path_rules(&places)?;
    for path in arguments {
        let decision = rules.decide(&places.absolute(&path)?);
        let why = decision.rule.map_or_else(|| "no rule".to_owned(), ToString::to_string);
        println!("# {}: {} ({why})", printable(&path), decision.access);
    }
    Ok(())
}

fn read(path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok((path.canonicalize()?, bytes))
}
