//! `cargo run --example request -- PROGRAM [ARG...]` prints the plan for a command under the
//! default policy, and then runs it.

use sandbox_backends::Request;
use sandbox_policy::Layers;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or("name a program")?;
    let mut request = Request::new(program, Layers::default().merge()?);
    request.args = words.collect();

    eprintln!("{}", request.plan()?);
    let report = request.run()?.report;
    eprintln!("{:?} after {} ms", report.termination, report.wall_ms);
    std::process::exit(report.exit_status())
}
