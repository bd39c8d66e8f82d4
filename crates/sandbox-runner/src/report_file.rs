//! Writes the file that `--report` names.

use std::path::Path;

use sandbox_kit::internal::{OutputFile, prepare_output_file};
use sandbox_kit::policy::printable;
use sandbox_kit::{Error, Report};

use crate::console;

pub struct ReportFile {
    file: OutputFile,
    name: String,
}

impl ReportFile {
    /// Call this before the run, so that no command runs whose report cannot be written.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = prepare_output_file(path)?;
        file.remove_existing();
        Ok(Self { file, name: printable(path) })
    }

    pub fn write(self, report: &Report) {
        let json = console::to_json(report).map_err(std::io::Error::from);
        if let Err(error) = json.and_then(|json| self.file.write((json + "\n").as_bytes(), 0o666)) {
            console::message(format!("cannot write the report {}: {error}", self.name));
        }
    }
}
