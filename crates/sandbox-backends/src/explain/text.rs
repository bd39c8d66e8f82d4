//! Formats a plan as the text that `explain` prints.

use std::fmt;

use sandbox_policy::Access;

use super::{Limits, Network, PathLine, Plan, Secret, Variable};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "backend    {}\npreset     {}", self.backend, self.preset)?;
        writeln!(f, "workspace  {}", self.workspace.as_deref().unwrap_or("none"))?;
        writeln!(f, "directory  {}", self.cwd)?;
        self.home.iter().try_for_each(|home| writeln!(f, "home       {home}"))?;
        self.stage.iter().try_for_each(|stage| writeln!(f, "stage      {stage}"))?;
        if self.checkpoint {
            writeln!(f, "checkpoint before and after the command")?;
        }

        writeln!(f, "\nFiles (the rest is hidden, and temporary directories are private)")?;
        let width = self.paths.iter().map(|it| it.path.len()).max().unwrap_or(0).min(48);
        for PathLine { path, access, rule, reads_as } in &self.paths {
            let access = match (access, *reads_as) {
                (_, Some("empty")) => "masked".into(),
                (_, Some(_)) => "copy".into(),
                (Access::None, _) => "hidden".into(),
                _ => access.to_string(),
            };
            writeln!(f, "  {access:6} {path:width$}  {rule}")?;
        }

        if !self.configuration.is_empty() {
            writeln!(f, "\nYour configuration")?;
            self.configuration.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }

        let Network { mode, allow, deny, unix_sockets, publish, requests } = &self.network;
        writeln!(f, "\nNetwork: {mode}")?;
        let publish: Vec<_> = publish.iter().map(ToString::to_string).collect();
        for (key, items) in [
            ("allow", allow),
            ("deny", deny),
            ("request", requests),
            ("socket", unix_sockets),
            ("publish", &publish),
        ] {
            items.iter().try_for_each(|item| writeln!(f, "  {key:7} {item}"))?;
        }

        if !self.secrets.is_empty() {
            writeln!(f, "\nSecrets (the command holds placeholders)")?;
        }
        for Secret { name, from, hosts, headers } in &self.secrets {
            writeln!(f, "  {name} from {from}, to {}", hosts.join(" "))?;
            writeln!(f, "    in {}", headers.join(" "))?;
        }

        writeln!(f, "\nEnvironment")?;
        // Print one line for each reason, since most variables share a few reasons.
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for Variable { name, kept, rule } in &self.environment {
            groups.entry((!kept, rule)).or_default().push(name.as_str());
        }
        for ((dropped, rule), names) in groups {
            writeln!(
                f,
                "  {} ({rule}): {}",
                if dropped { "dropped" } else { "passed" },
                names.join(" ")
            )?;
        }

        let Limits { timeout, memory, cpus, pids, max_output } = &self.limits;
        let (cpus, pids) = (cpus.map(|it| it.to_string()), pids.map(|it| it.to_string()));
        let limits = [
            ("timeout", timeout),
            ("memory", memory),
            ("cpus", &cpus),
            ("pids", &pids),
            ("max_output", max_output),
        ];
        let limits: Vec<_> =
            limits.iter().filter_map(|(key, it)| Some(format!("{key} {}", it.as_ref()?))).collect();
        writeln!(
            f,
            "\nLimits: {}",
            if limits.is_empty() { "none".into() } else { limits.join(", ") }
        )?;

        writeln!(f, "\nGuarantees")?;
        for (guarantee, level) in self.guarantees.iter() {
            let note =
                self.guarantees.note(guarantee).map_or(String::new(), |it| format!(": {it}"));
            writeln!(f, "  {guarantee:13} {level}{note}")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "\nwarning: {warning}"))?;
        self.manifest.iter().try_for_each(|manifest| writeln!(f, "\nManifest\n{manifest}"))?;
        if f.alternate() {
            writeln!(f, "\nSteps")?;
            self.steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        }
        Ok(())
    }
}
