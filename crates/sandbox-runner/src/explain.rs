//! The `explain` command.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use sandbox_kit::policy::{Host, HostRule};
use sandbox_kit::{Error, Plan};
use serde_json::json;

use crate::console;
use crate::options::PolicyOptions;

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also list the steps that set the sandbox up
    #[arg(long)]
    steps: bool,
    /// Answer only: can this path be read or written?
    #[arg(long, value_name = "PATH", conflicts_with = "steps")]
    path: Vec<PathBuf>,
    /// Answer only: can this host be reached? The port is 443 unless given
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_endpoint, conflicts_with = "steps")]
    host: Vec<(Host, u16)>,
    /// Answer only: can this request be sent, as in 'GET example.com/api/items'?
    #[arg(long, value_name = "REQUEST", value_parser = parse_request, conflicts_with = "steps")]
    request: Vec<Request>,
    /// Accepted so that `run` can be swapped for `explain`; nothing is run
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Clone, Debug)]
struct Request {
    method: String,
    host: Host,
    port: u16,
    path: String,
}

pub fn explain(args: &ExplainArgs) -> Result<i32, Error> {
    let plan = args.policy.command(&args.command)?.plan()?;
    if !args.path.is_empty() || !args.host.is_empty() || !args.request.is_empty() {
        return answer(args, &plan);
    }
    if args.json {
        return console::json(&plan);
    }
    console::print(if args.steps { format!("{plan:#}") } else { plan.to_string() }.trim_end())
}

fn answer(args: &ExplainArgs, plan: &Plan) -> Result<i32, Error> {
    let paths: Vec<_> = args.path.iter().map(|path| plan.path(path)).collect();
    let hosts: Vec<_> = args.host.iter().map(|(host, port)| plan.host(host, *port)).collect();
    let requests = args.request.iter();
    let requests: Vec<_> =
        requests.map(|it| plan.request(&it.method, &it.host, it.port, &it.path)).collect();
    if args.json {
        return console::json(&json!({
            "schema": "sandbox-answers-v1",
            "backend": plan.backend(),
            "paths": paths,
            "hosts": hosts,
            "requests": requests,
        }));
    }
    let lines = paths.iter().map(ToString::to_string).chain(hosts.iter().map(ToString::to_string));
    let lines = lines.chain(requests.iter().map(ToString::to_string));
    console::print(lines.collect::<Vec<_>>().join("\n"))
}

/// Parses `HOST[:PORT]`. The default port is 443.
pub fn parse_endpoint(text: &str) -> Result<(Host, u16), String> {
    parse_authority(text, 443)
}

fn parse_authority(text: &str, default_port: u16) -> Result<(Host, u16), String> {
    let rule = text.parse::<HostRule>().map_err(|error| error.to_string())?;
    let host = rule.host().filter(|_| !text.ends_with('*'));
    let host = host.ok_or("ask about one host and one port, as in example.com:443")?;
    Ok((host.clone(), rule.port().unwrap_or(default_port)))
}

/// Parses `METHOD [http[s]://]HOST[:PORT][/PATH]`. The default scheme is https.
fn parse_request(text: &str) -> Result<Request, String> {
    const SHAPE: &str = "write a method and a URL, as in 'GET example.com/api/items'";
    let [method, url] = text.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(SHAPE.into());
    };
    let (default_port, rest) = match url.split_once("://").unwrap_or(("https", url)) {
        ("https", rest) => (443, rest),
        ("http", rest) => (80, rest),
        _ => return Err(SHAPE.into()),
    };
    let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    let (host, port) = parse_authority(authority, default_port)?;
    Ok(Request { method: method.to_ascii_uppercase(), host, port, path: path.into() })
}
