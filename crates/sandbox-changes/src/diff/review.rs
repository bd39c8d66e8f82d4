//! Points out the changes that may run outside a sandbox later. It goes by names and modes, so it is a
//! help to a reviewer and no guarantee.

use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use crate::git;
use crate::node::{Kind, Node};
use crate::transition::Transition;

/// Each reason, with the paths that it applies to at any depth. A pattern that ends in a slash stands for
/// all that is beneath it, and one that starts with a star for each name with that ending.
const PATTERNS: &[(&str, &[&str])] = &[
    (
        "runs in CI",
        &[
            ".github/workflows/",
            ".github/actions/",
            ".gitlab-ci.yml",
            ".circleci/",
            ".buildkite/",
            ".ci/",
            ".travis.yml",
            "Jenkinsfile",
            "azure-pipelines.yml",
            "bitbucket-pipelines.yml",
        ],
    ),
    (
        "is run or obeyed by git",
        &[
            ".git/hooks/",
            ".husky/",
            ".githooks/",
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".gitmodules",
            ".gitattributes",
            ".lfsconfig",
        ],
    ),
    (
        "is obeyed by an editor, a shell or an agent",
        &[
            ".vscode/",
            ".idea/",
            ".zed/",
            ".devcontainer/",
            ".envrc",
            ".mcp.json",
            ".claude/",
            ".codex/",
            ".cursor/",
            ".gemini/",
            "mise.toml",
            ".mise.toml",
        ],
    ),
    (
        "runs in a build or an install",
        &[
            "Makefile",
            "GNUmakefile",
            "makefile",
            "*.mk",
            "configure",
            "configure.ac",
            "CMakeLists.txt",
            "*.cmake",
            "meson.build",
            "justfile",
            "Justfile",
            "Taskfile.yml",
            "Dockerfile",
            "Containerfile",
            "compose.yaml",
            "docker-compose.yml",
            "build.rs",
            "Cargo.toml",
            ".cargo/",
            "rust-toolchain",
            "rust-toolchain.toml",
            "package.json",
            ".npmrc",
            ".yarnrc.yml",
            ".pnpmfile.cjs",
            "setup.py",
            "pyproject.toml",
            "conftest.py",
            "tox.ini",
            "noxfile.py",
            "sitecustomize.py",
            "*.pth",
            "pom.xml",
            "*.gradle",
            "*.gradle.kts",
            "gradle-wrapper.properties",
            "Gemfile",
            "Rakefile",
            "*.gemspec",
            "BUILD.bazel",
            "*.bzl",
            "flake.nix",
            "shell.nix",
        ],
    ),
];

/// A changed file that may be run outside a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Review {
    /// The path in the workspace.
    #[serde(serialize_with = "super::path_text")]
    pub path: PathBuf,
    /// Words that follow the path in a sentence, such as "runs in CI".
    pub reason: &'static str,
}

impl Review {
    pub(super) fn of(path: &Path, Transition { old, new }: &Transition) -> Option<Self> {
        let new = new.as_ref().filter(|it| !it.is_dir())?;
        let has = |node: &Node, bits: u32| node.is_file() && node.mode & bits != 0;
        let text = format!("/{}", path.to_string_lossy());
        let named = PATTERNS.iter().find(|(_, all)| all.iter().any(|it| matches(&text, it)));
        let reason = match &new.kind {
            _ if git::is_in_git_directory(path) && text.ends_with(".sample") => return None,
            _ if has(new, 0o6000) => "is setuid or setgid",
            Kind::Symlink(target) if leads_out(path, target) => {
                "is a symlink that leads out of the workspace"
            }
            _ if named.is_some() => named?.0,
            _ if has(new, 0o111) && old.as_ref().is_some_and(|it| has(it, 0o111)) => {
                "is an executable"
            }
            _ if has(new, 0o111) => "is newly executable",
            _ => return None,
        };
        Some(Self { path: path.into(), reason })
    }
}

/// `path` starts with a slash.
fn matches(path: &str, pattern: &str) -> bool {
    let is_whole_name = |at: usize| path[..at].ends_with('/');
    match pattern.strip_prefix('*') {
        Some(ending) => path.ends_with(ending),
        None if pattern.ends_with('/') => {
            path.match_indices(pattern).any(|(at, _)| is_whole_name(at))
        }
        None => path.strip_suffix(pattern).is_some_and(|rest| is_whole_name(rest.len())),
    }
}

fn leads_out(link: &Path, target: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(link.iter().count().saturating_sub(1), step).is_none()
}
