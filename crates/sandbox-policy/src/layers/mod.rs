//! The layers of a policy, and the effective policy that they merge into.

pub(crate) mod by_layer;
mod effective;
mod extends;
mod merge;
mod operator;
mod operator_needs;
mod overlay;
pub(crate) mod remote;
mod secrets;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

pub use self::effective::Effective;
use crate::{Error, Policy, Preset, printable};

/// A preset and the policies on top of it. Lists append, and a later scalar wins.
///
/// The operator's layers apply first, whenever they are pushed, and no other layer can loosen them.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    chosen_preset: Option<Preset>,
    default_preset: Option<Preset>,
    layers: Vec<Layer>,
    files: Vec<PathBuf>,
    file_names: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Layer {
    #[serde(skip)]
    name: Arc<str>,
    operator: bool,
    /// Whether it is a layer of the operator of the machine that the command has come from.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_callers: bool,
    policy: Policy,
}

impl Layers {
    /// Chooses the preset, whatever any layer's `extends` says.
    pub fn preset(&mut self, preset: Preset) -> &mut Self {
        self.chosen_preset = Some(preset);
        self
    }

    /// Sets the preset that applies unless one is chosen or a layer names one. It beats a preset
    /// that only the operator names.
    pub fn default_preset(&mut self, preset: Preset) -> &mut Self {
        self.default_preset = Some(preset);
        self
    }

    /// Adds a layer, which messages call `name`. Its `extends` may name a preset; a file there
    /// makes [`merge`](Self::merge) fail.
    pub fn push(&mut self, name: impl Into<String>, policy: Policy) -> &mut Self {
        self.push_layer(&name.into(), false, policy)
    }

    /// Adds a layer of the operator's, which no other layer can loosen.
    pub fn push_operator(&mut self, name: impl Into<String>, policy: Policy) -> &mut Self {
        self.push_layer(&name.into(), true, policy)
    }

    /// Adds a policy file, after the files that it extends. On an error nothing is added.
    ///
    /// `read` returns a file's canonical path and its contents. It need not read more than
    /// [`MAX_POLICY_BYTES`](crate::MAX_POLICY_BYTES) plus one byte.
    pub fn push_file(
        &mut self,
        path: impl AsRef<Path>,
        read: impl FnMut(&Path) -> io::Result<(PathBuf, Vec<u8>)>,
    ) -> Result<&mut Self, Error> {
        Ok(self.push_chain(false, extends::chain(path.as_ref(), read)?))
    }

    /// Like [`push_file`](Self::push_file), for the operator's file and all that it extends.
    pub fn push_operator_file(
        &mut self,
        path: impl AsRef<Path>,
        read: impl FnMut(&Path) -> io::Result<(PathBuf, Vec<u8>)>,
    ) -> Result<&mut Self, Error> {
        Ok(self.push_chain(true, extends::chain(path.as_ref(), read)?))
    }

    /// Validates every layer and merges them.
    pub fn merge(&self) -> Result<Effective, Error> {
        merge::merge(self)
    }

    fn push_layer(&mut self, name: &str, operator: bool, policy: Policy) -> &mut Self {
        let place = self.layers.partition_point(|layer| layer.operator || !operator);
        self.layers.insert(place, Layer { name: name.into(), operator, is_callers: false, policy });
        self
    }

    fn push_chain(&mut self, operator: bool, chain: Vec<extends::File>) -> &mut Self {
        for file in chain.into_iter().rev() {
            self.push_layer(&printable(&file.name), operator, file.policy);
            self.file_names.push(file.name);
            if !self.files.contains(&file.canonical) {
                self.files.push(file.canonical);
            }
        }
        self
    }
}
