//! How paths get from one state to another. Diffs, plans and the journal are all made of transitions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::codec::{Reader, Writer};
use crate::node::{Node, is_dir};

/// The state of a path before and after. `None` means that it does not exist.
#[derive(Clone, Debug)]
pub(crate) struct Transition {
    pub old: Option<Node>,
    pub new: Option<Node>,
}

/// Transitions by path, parents first. The directory itself has the empty path.
pub(crate) type Transitions = BTreeMap<PathBuf, Transition>;

impl Transition {
    pub(crate) fn reversed(self) -> Self {
        Self { old: self.new, new: self.old }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.old.iter().chain(&self.new)
    }

    pub(crate) fn removes_directory(&self) -> bool {
        is_dir(&self.old) && !is_dir(&self.new)
    }
}

pub(crate) fn reversed(transitions: Transitions) -> Transitions {
    transitions.into_iter().map(|(path, it)| (path, it.reversed())).collect()
}

pub(crate) fn encode(transitions: &Transitions) -> Vec<u8> {
    let mut writer = Writer::default();
    for (path, Transition { old, new }) in transitions {
        Node::encode_optional(old.as_ref(), writer.path(path));
        Node::encode_optional(new.as_ref(), &mut writer);
    }
    writer.0
}

pub(crate) fn decode(bytes: &[u8]) -> Option<Transitions> {
    Reader(bytes).all(|reader| {
        let (path, old) = (reader.path()?, Node::decode_optional(reader)?);
        Some((path, Transition { old, new: Node::decode_optional(reader)? }))
    })
}
