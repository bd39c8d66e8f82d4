//! The lists of environment variable names that the filter uses. A trailing `*` makes an entry a
//! prefix.

/// What `core` passes on, besides the variables that locate toolchains.
pub(crate) const CORE: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_*",
    // These select among installed toolchains, and name no directory that needs a grant.
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "DEVELOPER_DIR",
    "SDKROOT",
];

/// The variables that describe the host and are wrong in a container image, besides those that
/// locate toolchains.
pub(crate) const HOST_SPECIFIC: &[&str] = &[
    "PATH",
    "SHELL",
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "DEVELOPER_DIR",
    "SDKROOT",
];

/// Few programs start on Windows without these.
pub(crate) const CORE_ON_WINDOWS: &[&str] = &[
    "SYSTEMROOT",
    "SYSTEMDRIVE",
    "WINDIR",
    "COMSPEC",
    "PATHEXT",
    "TEMP",
    "TMP",
    "USERNAME",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "PROGRAMDATA",
    "PROGRAMFILES*",
];

/// Variables that make a loader, shell, interpreter or common tool run code of their choosing.
pub(crate) const CODE_INJECTING: &[&str] = &[
    "LD_*",
    "DYLD_*",
    "GCONV_PATH",
    "GLIBC_TUNABLES",
    "OPENSSL_CONF",
    "OPENSSL_ENGINES",
    "OPENSSL_MODULES",
    "GTK_MODULES",
    "BASH_ENV",
    "BASH_FUNC_*",
    "BASHOPTS",
    "SHELLOPTS",
    "ENV",
    "IFS",
    "PS4",
    "PROMPT_COMMAND",
    "ZDOTDIR",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONSTARTUP",
    "PYTHONUSERBASE",
    "PYTHONBREAKPOINT",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PERL5OPT",
    "PERL5LIB",
    "PERL5DB",
    "PERLLIB",
    "RUBYOPT",
    "RUBYLIB",
    "LUA_INIT*",
    "LUA_PATH*",
    "LUA_CPATH*",
    "PHPRC",
    "PHP_INI_SCAN_DIR",
    "CLASSPATH",
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "DOTNET_STARTUP_HOOKS",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_ASKPASS",
    "GIT_EXEC_PATH",
    "GIT_EXTERNAL_DIFF",
    "GIT_PROXY_COMMAND",
    "GIT_CONFIG_PARAMETERS",
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_KEY_*",
    "GIT_CONFIG_VALUE_*",
    "SSH_ASKPASS",
    "SUDO_ASKPASS",
    "LESSOPEN",
    "LESSCLOSE",
];

/// These mark a secret anywhere in a name, as in `PGPASSWORD`.
pub(crate) const SECRET_PARTS: &[&str] = &[
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "APIKEY",
    "ACCESSKEY",
    "PRIVATEKEY",
    "AUTHKEY",
    "WEBHOOK",
    "CONNECTION_STRING",
    "CONNECTIONSTRING",
    "BW_SESSION",
    "OP_SESSION",
    "_PWD",
];

/// These mark a secret at the end of a word: `NPM_AUTHTOKEN`, but not `TOKENIZERS_PARALLELISM`.
pub(crate) const SECRET_ENDINGS: &[&str] = &["TOKEN"];

/// These mark a secret only as a whole word: `SSH_KEY`, but not `KEYBOARD` or `GIT_AUTHOR_NAME`.
pub(crate) const SECRET_WORDS: &[&str] = &[
    "KEY",
    "KEYS",
    "PASS",
    "PW",
    "PAT",
    "AUTH",
    "OAUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "COOKIES",
    "CREDS",
    "DSN",
    "JWT",
    "SSHPASS",
    "MNEMONIC",
];
