//! The lists that presets are made of. Every path here costs each start a look at the disk.

/// What presets make readable of the host. `/proc`, `/dev` and temporary folders are a backend's
/// own business.
#[cfg(not(target_os = "macos"))]
pub const SYSTEM_PATHS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/nix",
    "/gnu/store",
    "/snap",
    "/sys",
    "/home/linuxbrew/.linuxbrew",
    "/run/current-system",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
];

/// What presets make readable of the host. `/dev` and temporary folders are a backend's own
/// business.
#[cfg(target_os = "macos")]
pub const SYSTEM_PATHS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/opt",
    "/nix",
    "/Applications",
    "/Library",
    // Not all of /System: its Volumes folder leads to every home.
    "/System/Cryptexes",
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/private/etc",
    "/private/var/db/dyld",
    "/private/var/db/timezone",
    "/private/var/db/xcode_select_link",
    "/private/var/select",
];

/// Guarded inside the system, since a command that root starts could read them.
#[cfg(not(target_os = "macos"))]
pub(super) const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/security/opasswd",
    "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_dsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/credstore",
    "/etc/kubernetes",
    "/etc/rancher",
    "/etc/wireguard",
    "/etc/NetworkManager/system-connections",
];

#[cfg(target_os = "macos")]
pub(super) const SYSTEM_SECRETS: &[&str] = &[
    "/Library/Keychains",
    "/private/etc/master.passwd",
    "/private/etc/krb5.keytab",
    "/private/etc/ssh/ssh_host_ecdsa_key",
    "/private/etc/ssh/ssh_host_ed25519_key",
    "/private/etc/ssh/ssh_host_rsa_key",
];

/// Service accounts have these for a home. They hold programs, and are never hidden.
pub(super) const SHARED_HOMES: &[&str] = &["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local"];

/// A folder of the user's, and what presets do with the paths in it.
pub(super) struct Folder {
    /// Its usual place below the home.
    pub usual: Option<&'static str>,
    /// The variable that names another place.
    pub variable: Option<&'static str>,
    /// What is readable as a toolchain; the empty path is the folder itself.
    pub toolchains: &'static [&'static str],
    pub git_identity: &'static [&'static str],
    pub credentials: &'static [&'static str],
}

const NOTHING: Folder =
    Folder { usual: None, variable: None, toolchains: &[], git_identity: &[], credentials: &[] };

/// A toolchain that only a variable locates.
const fn named_by(variable: &'static str) -> Folder {
    Folder { variable: Some(variable), toolchains: &[""], ..NOTHING }
}

/// A toolchain below the home that a variable can move.
const fn movable(usual: &'static str, variable: &'static str) -> Folder {
    Folder { usual: Some(usual), ..named_by(variable) }
}

pub(super) const FOLDERS: &[Folder] = &[
    Folder {
        usual: Some(""),
        toolchains: &[
            ".local/bin",
            ".local/lib",
            ".local/pipx/venvs",
            ".local/pipx/shared",
            ".nix-profile",
            ".ghcup",
            ".tool-versions",
            "miniconda3",
            "miniforge3",
            "anaconda3",
        ],
        git_identity: &[".gitconfig", ".gitignore_global"],
        credentials: &[
            ".ssh",
            ".gnupg",
            ".aws",
            ".azure",
            ".kube",
            ".docker",
            ".netrc",
            ".git-credentials",
            ".npmrc",
            ".pypirc",
            ".pgpass",
            ".vault-token",
            ".password-store",
            ".terraform.d/credentials.tfrc.json",
            ".gem/credentials",
            ".m2/settings.xml",
            ".gradle/gradle.properties",
            ".claude/.credentials.json",
            ".codex/auth.json",
            ".cache/huggingface/token",
            ".bash_history",
            ".zsh_history",
            ".mozilla",
            #[cfg(target_os = "macos")]
            "Library/Keychains",
        ],
        ..NOTHING
    },
    Folder {
        usual: Some(".config"),
        variable: Some("XDG_CONFIG_HOME"),
        git_identity: &["git/config", "git/ignore", "git/attributes"],
        credentials: &["git/credentials", "gh", "gcloud", "google-chrome", "chromium"],
        ..NOTHING
    },
    Folder {
        usual: Some(".local/share"),
        variable: Some("XDG_DATA_HOME"),
        toolchains: &["uv/python", "uv/tools", "pipx/venvs", "pipx/shared", "mise", "fnm", "pnpm"],
        credentials: &["keyrings"],
        ..NOTHING
    },
    Folder { credentials: &["credentials.toml", "credentials"], ..movable(".cargo", "CARGO_HOME") },
    movable(".rustup", "RUSTUP_HOME"),
    movable(".pyenv", "PYENV_ROOT"),
    movable(".nvm", "NVM_DIR"),
    movable(".volta", "VOLTA_HOME"),
    movable(".bun", "BUN_INSTALL"),
    movable(".deno", "DENO_INSTALL"),
    movable(".rbenv", "RBENV_ROOT"),
    movable(".asdf", "ASDF_DATA_DIR"),
    movable(".sdkman", "SDKMAN_DIR"),
    // GOPATH also holds the user's own sources.
    Folder { toolchains: &["bin", "pkg/mod"], ..movable("go", "GOPATH") },
    named_by("GOROOT"),
    named_by("JAVA_HOME"),
    named_by("VIRTUAL_ENV"),
    named_by("CONDA_PREFIX"),
    named_by("PNPM_HOME"),
    named_by("DOTNET_ROOT"),
];

/// Paths in a workspace that stay read-only, because git, an editor or an agent runs what they
/// say, outside the sandbox and without being asked.
pub(crate) const PROTECTED_NAMES: &[&str] = &[
    ".git/hooks",
    ".git/config",
    ".vscode",
    ".idea",
    ".zed",
    ".devcontainer",
    ".envrc",
    ".mcp.json",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
];
