//! Formats a diagnosis as the text that `doctor` prints.

use std::fmt::{self, Formatter};

use sandbox_policy::{Guarantee, printable};

use super::{Diagnosis, Finding, Host, Verdict};
use crate::Level;

const FIRST_COLUMN: usize = 15;

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Host { os, arch, kernel, landlock_abi } = &self.host;
        write!(f, "Version {} on {os} {arch}", self.version)?;
        kernel.iter().try_for_each(|kernel| write!(f, ", kernel {kernel}"))?;
        landlock_abi.iter().try_for_each(|abi| write!(f, ", Landlock ABI {abi}"))?;
        self.auto.iter().try_for_each(|name| writeln!(f, "\n`auto` picks {name}."))?;
        self.auto_error.iter().try_for_each(|error| writeln!(f, "\n`auto` fails: {error}"))?;

        let available: Vec<_> = self.backends.iter().filter(|it| it.available).collect();
        table(f, "guarantee", &available, |finding, guarantee| {
            finding.guarantees.level(guarantee).to_string()
        })?;
        self.backends.iter().try_for_each(|finding| write_gaps(f, finding))?;
        if !self.verified {
            return Ok(());
        }
        table(f, "probe", &available, |finding, guarantee| {
            let probe = finding.probes.iter().find(|probe| probe.guarantee == guarantee);
            probe.map_or("-", |probe| verdict_label(probe.verdict)).into()
        })?;
        writeln!(f)?;
        for finding in available {
            for probe in finding.probes.iter().filter(|probe| probe.verdict != Verdict::Passed) {
                let (name, attempt) = (printable(&finding.name), probe.attempt);
                match &probe.detail {
                    None => writeln!(f, "{name}: a command was able to {attempt}")?,
                    Some(why) => writeln!(f, "{name}: could not try to {attempt}: {why}")?,
                }
            }
        }
        let [passed, failed, inconclusive] =
            [Verdict::Passed, Verdict::Failed, Verdict::Inconclusive].map(|it| self.count(it));
        writeln!(f, "Probes: {passed} passed, {failed} failed, {inconclusive} inconclusive.")
    }
}

fn verdict_label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Failed => "FAILED",
        Verdict::Inconclusive => "inconclusive",
    }
}

fn table(
    f: &mut Formatter<'_>,
    corner: &str,
    columns: &[&Finding],
    cell: impl Fn(&Finding, Guarantee) -> String,
) -> fmt::Result {
    if columns.is_empty() {
        return Ok(());
    }
    let row = |first: String, text: &dyn Fn(&Finding) -> String| {
        let cells = columns.iter().map(|it| format!("{:1$}  ", text(it), it.name.len().max(12)));
        format!("{first:FIRST_COLUMN$}{}", cells.collect::<String>().trim_end())
    };
    writeln!(f, "\n{}", row(corner.into(), &|finding| printable(&finding.name)))?;
    Guarantee::ALL.iter().try_for_each(|guarantee| {
        writeln!(f, "{}", row(guarantee.to_string(), &|finding| cell(finding, *guarantee)))
    })
}

/// Prints the guarantees that are not fully enforced. Those with the same cause and remedy share a
/// line.
fn write_gaps(f: &mut Formatter<'_>, finding: &Finding) -> fmt::Result {
    let name = printable(&finding.name);
    if let Some(error) = &finding.error {
        return writeln!(f, "\n{name} is unavailable: {error}");
    }
    let mut groups: Vec<(_, Vec<String>)> = Vec::new();
    for (guarantee, _) in finding.guarantees.iter().filter(|it| it.1 != Level::Enforced) {
        let words = (finding.guarantees.note(guarantee), finding.remedies.get(&guarantee));
        match groups.iter_mut().find(|group| group.0 == words) {
            Some((_, names)) => names.push(guarantee.to_string()),
            None => groups.push((words, vec![guarantee.to_string()])),
        }
    }
    if !groups.is_empty() {
        writeln!(f, "\n{name}")?;
    }
    for ((cause, remedy), names) in groups {
        writeln!(
            f,
            "  {}: {}",
            names.join(", "),
            cause.unwrap_or("the backend does not state it")
        )?;
        remedy.iter().try_for_each(|remedy| writeln!(f, "    cure: {remedy}"))?;
    }
    Ok(())
}
