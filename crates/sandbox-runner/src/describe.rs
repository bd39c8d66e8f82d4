//! `check` and `explain`.

use sandbox_kit::{Error, Level, Plan};
use serde_json::json;

use crate::cli::{CheckArgs, ExplainArgs};
use crate::say;

pub fn check(args: &CheckArgs) -> Result<i32, Error> {
    let command = args.policy.command_with(args.file.as_ref(), &args.command);
    let plan = command.and_then(|command| command.plan());
    if args.json {
        let (found, error) = (plan.as_ref().ok(), plan.as_ref().err());
        say::json(&json!({
            "schema": "sandbox-check-v1",
            "ok": plan.is_ok(),
            "backend": found.map(|plan| plan.backend()),
            "warnings": found.map_or(&[][..], |plan| plan.warnings()),
            "error": error,
        }))?;
        return plan.map(|_| 0);
    }
    let plan = plan?;
    plan.warnings().iter().for_each(say::line);
    let mut text =
        format!("ok: the policy is valid, and the {} backend would run it", plan.backend());
    for (guarantee, level) in plan.guarantees().iter().filter(|it| it.1 != Level::Enforced) {
        let note = plan.guarantees().note(guarantee).unwrap_or("waived");
        text += &format!("\n  {guarantee} is {level}: {note}");
    }
    say::print(text)
}

pub fn explain(args: &ExplainArgs) -> Result<i32, Error> {
    let plan = args.policy.command(&args.command)?.plan()?;
    if !args.path.is_empty() || !args.host.is_empty() {
        return answer(args, &plan);
    }
    if args.json {
        return say::json(&plan);
    }
    say::print(if args.steps { format!("{plan:#}") } else { plan.to_string() }.trim_end())
}

fn answer(args: &ExplainArgs, plan: &Plan) -> Result<i32, Error> {
    let paths: Vec<_> = args.path.iter().map(|path| plan.path(path)).collect();
    let hosts: Vec<_> = args.host.iter().map(|(host, port)| plan.host(host, *port)).collect();
    if args.json {
        return say::json(&json!({
            "schema": "sandbox-answers-v1",
            "backend": plan.backend(),
            "paths": paths,
            "hosts": hosts,
        }));
    }
    let lines = paths.iter().map(ToString::to_string).chain(hosts.iter().map(ToString::to_string));
    say::print(lines.collect::<Vec<_>>().join("\n"))
}
