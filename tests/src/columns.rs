//! The test matrix. Each column is a backend configuration, and all must behave alike.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, PoisonError};

#[cfg(target_os = "linux")]
use crate::Engine;
use crate::{Fixture, User, skip};

const CHOICE: &str = "SANDBOX_TEST_COLUMNS";
#[cfg(target_os = "linux")]
const ABI: &str = "SANDBOX_MAX_LANDLOCK_ABI";

/// One line for each backend, and for each older kernel that it treats differently.
pub const COLUMNS: &[Column] = &[
    #[cfg(target_os = "linux")]
    Column::new("namespaces", "namespaces"),
    #[cfg(target_os = "linux")]
    Column::new("namespaces-abi6", "namespaces").env(&[(ABI, "6")]).current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("namespaces-abi2", "namespaces").env(&[(ABI, "2")]).current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("namespaces-abi0", "namespaces").env(&[(ABI, "0")]).current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("bubblewrap", "bubblewrap"),
    #[cfg(target_os = "linux")]
    Column::new("bubblewrap-abi0", "bubblewrap").env(&[(ABI, "0")]).current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("landlock", "landlock"),
    #[cfg(target_os = "linux")]
    Column::new("landlock-abi6", "landlock").env(&[(ABI, "6")]).current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("landlock-abi2", "landlock").env(&[(ABI, "2")]),
    #[cfg(target_os = "linux")]
    Column::new("landlock-abi1", "landlock").env(&[(ABI, "1")]).current_user_only(),
    #[cfg(target_os = "macos")]
    Column::new("seatbelt", "seatbelt"),
    #[cfg(target_os = "linux")]
    Column::new("docker", "docker").prepare(|fx| Engine::docker()?.prepare(fx)).current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("podman", "podman").prepare(|fx| Engine::podman()?.prepare(fx)).current_user_only(),
];

/// The columns in which each run is one command of a session of its own. A suite has them if it uses
/// [`with_sessions`], or if `SANDBOX_TEST_COLUMNS` names them.
const SESSION_COLUMNS: &[Column] = &[
    #[cfg(target_os = "linux")]
    Column::new("namespaces-session", "namespaces").in_session(),
    #[cfg(target_os = "linux")]
    Column::new("bubblewrap-session", "bubblewrap").in_session().current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("landlock-session", "landlock").in_session(),
    #[cfg(target_os = "macos")]
    Column::new("seatbelt-session", "seatbelt").in_session(),
    #[cfg(target_os = "linux")]
    Column::new("docker-session", "docker")
        .prepare(|fx| Engine::docker()?.prepare(fx))
        .in_session()
        .current_user_only(),
    #[cfg(target_os = "linux")]
    Column::new("podman-session", "podman")
        .prepare(|fx| Engine::podman()?.prepare(fx))
        .in_session()
        .current_user_only(),
];

/// The columns whose runs go through `--via`, or to a pod. They run only when they are named.
const REMOTE_COLUMNS: &[Column] = &[
    #[cfg(target_os = "linux")]
    Column::new("via", "namespaces").prepare(Fixture::go_via_this_machine),
    #[cfg(target_os = "linux")]
    Column::new("via-session", "namespaces").prepare(Fixture::go_via_this_machine).in_session(),
    #[cfg(target_os = "linux")]
    Column::new("kubernetes", "kubernetes").prepare(Fixture::go_to_lab_cluster),
    #[cfg(target_os = "linux")]
    Column::new("kubernetes-session", "kubernetes")
        .prepare(Fixture::go_to_lab_cluster)
        .in_session(),
];

/// A backend with the flags and environment variables that every run on it gets.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// What `SANDBOX_TEST_COLUMNS` and failures call it.
    pub name: &'static str,
    /// The value of `--backend`.
    pub backend: &'static str,
    /// Additional flags.
    pub flags: &'static [&'static str],
    /// Additional environment variables for the runner.
    pub env: &'static [(&'static str, &'static str)],
    /// Prepares a new fixture, for example with an image or an engine's socket, or says what is
    /// missing.
    pub prepare: fn(&mut Fixture) -> Result<(), String>,
    /// Whether it also runs as [`User::Ordinary`].
    pub ordinary_user: bool,
    /// Whether [`Fixture::sandbox`] starts a session for its command.
    pub is_session: bool,
}

impl Column {
    /// Whatever the runner picks by itself.
    pub const AUTO: Self = Self::new("auto", "auto");

    /// The backend that confines nothing. It is not one of [`COLUMNS`].
    pub const HOST: Self = Self::new("host", "host");

    /// A backend with its default settings.
    pub const fn new(name: &'static str, backend: &'static str) -> Self {
        Self {
            name,
            backend,
            flags: &[],
            env: &[],
            prepare: |_| Ok(()),
            ordinary_user: true,
            is_session: false,
        }
    }

    /// Sets additional flags.
    pub const fn flags(self, flags: &'static [&'static str]) -> Self {
        Self { flags, ..self }
    }

    /// Sets additional environment variables.
    pub const fn env(self, env: &'static [(&'static str, &'static str)]) -> Self {
        Self { env, ..self }
    }

    /// Sets a step that prepares each fixture.
    pub const fn prepare(self, prepare: fn(&mut Fixture) -> Result<(), String>) -> Self {
        Self { prepare, ..self }
    }

    const fn in_session(self) -> Self {
        Self { is_session: true, ..self }
    }

    /// Leaves out [`User::Ordinary`], for a backend that this user may not use, or to save time.
    pub const fn current_user_only(self) -> Self {
        Self { ordinary_user: false, ..self }
    }

    /// The backend that confines its commands, which in a pod is that of the runner there.
    pub fn confines_with(&self) -> &'static str {
        if self.backend == "kubernetes" { "landlock" } else { self.backend }
    }

    /// Whether its commands have an image's programs, and not this machine's.
    pub fn has_image(&self) -> bool {
        self.is_container() || self.backend == "kubernetes"
    }

    /// Whether its commands run in a container of Docker or Podman.
    pub fn is_container(&self) -> bool {
        matches!(self.backend, "docker" | "podman")
    }

    /// Runs `test` with a new fixture for each user, or skips if the backend is absent.
    pub fn each_user(self, mut test: impl FnMut(&Fixture)) {
        self.users().for_each(|user| self.run_as(user, &mut test));
    }

    fn users(self) -> impl Iterator<Item = User> {
        User::all().filter(move |user| match user {
            // A pod never runs as root.
            User::Current => self.backend != "kubernetes",
            User::Ordinary => self.ordinary_user,
        })
    }

    fn run_as(self, user: User, test: impl FnOnce(&Fixture)) {
        // This is shown only if the test fails, and the last such line then names the failing
        // column.
        println!("--- column {}, {user:?} user", self.name);
        let mut fixture = Fixture::new(self, user);
        match (self.prepare)(&mut fixture).and_then(|()| availability(&fixture)) {
            Ok(()) => test(&fixture),
            Err(why) => skip(self.backend, format!("column {}: {why}", self.name)),
        }
    }
}

/// Runs `test` on every column, as every user. Unless `SANDBOX_TEST_COLUMNS` is set, this and the
/// functions below take only a sample of a large matrix.
pub fn each_column(test: impl FnMut(&Fixture)) {
    each_column_where(|_| true, test);
}

/// Runs `test` on the columns whose command has this machine's programs, and not an image's.
pub fn each_column_without_image(test: impl FnMut(&Fixture)) {
    each_column_where(|column| !column.has_image(), test);
}

/// Runs `test` once for each backend that confines, as every user.
pub fn each_confining(test: impl FnMut(&Fixture)) {
    each_column_where(|column| column.name == column.backend, test);
}

/// Like [`each_confining`], without containers, for a test that needs this machine's programs.
pub fn each_native(test: impl FnMut(&Fixture)) {
    each_column_where(|column| column.name == column.backend && !column.has_image(), test);
}

/// Runs `test` on the columns for which `wanted` holds, as every user.
pub fn each_column_where(wanted: impl Fn(&Column) -> bool, test: impl FnMut(&Fixture)) {
    each_chosen_column(false, wanted, test);
}

fn each_chosen_column(
    has_sessions: bool,
    wanted: impl Fn(&Column) -> bool,
    mut test: impl FnMut(&Fixture),
) {
    let all = || COLUMNS.iter().chain(SESSION_COLUMNS).chain(REMOTE_COLUMNS);
    let (asked, named) = (std::env::var_os(CHOICE).is_some(), named_columns());
    for name in named.iter().flatten() {
        assert!(all().any(|column| column.name == *name), "no column is named {name}");
    }
    let is_chosen = |column: &&Column| match &named {
        Some(names) => names.iter().any(|name| name == column.name),
        None if REMOTE_COLUMNS.iter().any(|it| it.name == column.name) => false,
        // Docker is slow to start a container, and a session in Podman's runs the same code.
        None => !column.is_session || has_sessions && column.backend != "docker",
    };
    let columns = all().filter(|column| wanted(column)).filter(is_chosen);
    let cases = columns.flat_map(|&column| column.users().map(move |user| (column, user)));
    for (column, user) in if asked { cases.collect() } else { sample(cases.collect()) } {
        column.run_as(user, &mut test);
    }
}

/// The columns that `SANDBOX_TEST_COLUMNS` names, unless it is unset or `all`.
pub fn named_columns() -> Option<Vec<String>> {
    let names = std::env::var(CHOICE).ok().filter(|names| names != "all")?;
    Some(names.split(',').map(String::from).collect())
}

/// Keeps the two most common cases, and every eighth of the rest. The test's name decides which, so
/// a suite still covers every column, and a failure comes back in the next run.
fn sample(mut cases: Vec<(Column, User)>) -> Vec<(Column, User)> {
    const STRIDE: usize = 8;
    const MOST_KEPT_WHOLE: usize = 5;
    if cases.len() <= MOST_KEPT_WHOLE {
        return cases;
    }
    let name = std::thread::current().name().map(String::from);
    let mut position = BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as usize % STRIDE;
    cases.retain(|&(column, user)| {
        let is_common = match column.name {
            "namespaces" | "seatbelt" => user == User::Current,
            "landlock" => Some(user) == column.users().last(),
            _ => false,
        };
        position += usize::from(!is_common);
        is_common || position.is_multiple_of(STRIDE)
    });
    cases
}

/// The same functions, with a session on each backend as further columns.
pub mod with_sessions {
    use super::{Column, Fixture};

    /// See [`super::each_column`].
    pub fn each_column(test: impl FnMut(&Fixture)) {
        each_column_where(|_| true, test);
    }

    /// See [`super::each_column_without_image`].
    pub fn each_column_without_image(test: impl FnMut(&Fixture)) {
        each_column_where(|column| !column.has_image(), test);
    }

    /// See [`super::each_column_where`].
    pub fn each_column_where(wanted: impl Fn(&Column) -> bool, test: impl FnMut(&Fixture)) {
        super::each_chosen_column(true, wanted, test);
    }
}

/// Runs `test` on the backend that `auto` picks, as every user.
pub fn each_user(test: impl FnMut(&Fixture)) {
    Column::AUTO.each_user(test);
}

/// Only `unavailable` counts as absent, so a backend that is merely broken fails its tests.
fn availability(fixture: &Fixture) -> Result<(), String> {
    type Known = BTreeMap<(&'static str, User), Result<(), String>>;
    static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());
    let ask = || {
        let error = &fixture.subcommand("check", &["--json"]).output().json()["error"];
        if error["code"] == "unavailable" { Err(error["message"].to_string()) } else { Ok(()) }
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry((fixture.column.name, fixture.user)).or_insert_with(ask).clone()
}
