//! The `explain` method.

use sandbox_kit::Command;
use sandbox_protocol::documents::{HostAnswer, PathAnswer, Plan};
use sandbox_protocol::messages::{Explain, Explanation};

use super::{Result, errors, options};

pub fn explain(request: &Explain) -> Result<Explanation> {
    let paths = options::strings(&request.paths)?;
    let hosts = request.hosts.iter().flatten().map(|text| {
        crate::explain::parse_endpoint(text).map_err(|why| errors::invalid(format!("hosts: {why}")))
    });
    let hosts = hosts.collect::<Result<Vec<_>>>()?;
    let plan =
        options::apply(&request.sandbox, Command::new("true"))?.plan().map_err(errors::of_kit)?;
    let paths = paths.iter().map(|path| PathAnswer::of(&plan.path(path)));
    let hosts = hosts.iter().map(|(host, port)| HostAnswer::of(&plan.host(host, *port)));
    let (paths, hosts) = (paths.collect::<Result<Vec<_>>>()?, hosts.collect::<Result<Vec<_>>>()?);
    Ok(Explanation::new(Plan::of(&plan)?, plan.to_string(), paths, hosts))
}
