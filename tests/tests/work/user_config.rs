//! The user's own configuration applies, less its secrets.

use sandbox_tests::{Fixture, Invocation, on_host};

use crate::git::with_git;
use crate::{inside, with_tools};

const PRESETS: [[&str; 2]; 2] = [["--preset", "workspace"], ["--preset", "agent"]];

/// Each file, its text, and what must be left of it. Each `s3cret` must go.
const FILES: &[(&str, &str, &[&str])] = &[
    (
        ".gitconfig",
        "[http \"https://a.test\"]\nextraHeader = X-Key: s3cret\nsslVerify = false\n\
         [credential]\nhelper = \"!f() { echo password=s3cret; }; f\"\noauthClientSecret = s3cret\n\
         [url \"https://s3cret@a.test/\"]\ninsteadOf = a:\n[alias]\npass = push # token=s3cret\n",
        &["sslverify", "https://a.test/", "pass = push"],
    ),
    (
        ".config/pip/pip.conf",
        "\u{feff}[global]\r\nindex-url = https://me:s3cret@a.test/simple\r\n\
         extra-index-url =\r\n    https://s3cret@b.test/\r\n    https://c.test/\r\n",
        &["https://a.test/simple", "https://b.test/", "https://c.test/"],
    ),
    (
        ".config/uv/uv.toml",
        "[[index]]\nurl = 'https://me:s3cret@a.test/simple'\ndefault = true\n",
        &["https://a.test/simple", "default = true"],
    ),
    (
        ".npmrc",
        "@s:registry=https://a.test/\n//a.test/:_authToken = \"s3cret\"\n_auth=s3cret\n\
         //a.test/:_password=s3cret\n; _authToken=s3cret\nproxy=me:s3cret@127.0.0.1:1\n",
        &["@s:registry=https://a.test/"],
    ),
    (
        ".cargo/config.toml",
        "[registries.own]\nindex = 'sparse+https://a.test/'\ntoken = 's3cret'\n\
         [env]\nAPI_TOKEN = 's3cret'\nLEVEL = '3'\n[alias]\nauth = 'run'\n[build]\njobs = 2\n",
        &["sparse+https://a.test/", "LEVEL", "auth", "jobs = 2"],
    ),
    (".config/go/env", "GOPROXY=https://me:s3cret@a.test,direct\n", &["https://a.test,direct"]),
    (
        ".m2/settings.xml",
        "<settings><servers><server><id>a</id><password>s3cret</password></server></servers>\
         <!-- s3cret --><mirrors><mirror><url>https://a.test/m</url></mirror></mirrors></settings>",
        &["<url>https://a.test/m</url>"],
    ),
    (
        ".condarc",
        "channels:\n  - https://a.test/t/s3cret/main\n  - https://me:s3cret@b.test/c\n",
        &["https://a.test/main", "https://b.test/c"],
    ),
];

fn shell(sandbox: Invocation, script: &str) -> String {
    sandbox.run(&["sh", "-ec", script]).exits(0).stdout.trim_end().to_owned()
}

#[test]
fn each_tools_file_keeps_its_settings_and_loses_its_credentials() {
    with_tools(&[], |fx| {
        FILES.iter().for_each(|(name, text, _)| drop(fx.write(fx.home(name), text)));
        let names = FILES.iter().map(|it| it.0).collect::<Vec<_>>().join(" ");
        // A grant of the whole home shows no more.
        for flags in [&PRESETS[0][..], &PRESETS[1], &["--read", "~"], &["--net"]] {
            let shown =
                inside(fx, flags, &format!("cd; cat {names}; cd {}; cat {names}", fx.home("")));
            assert!(!shown.contains("s3cret"), "{flags:?}: {shown}");
            for kept in FILES.iter().flat_map(|it| it.2) {
                assert!(
                    shown.to_lowercase().contains(&kept.to_lowercase()),
                    "{flags:?}, {kept}: {shown}"
                );
            }
        }
        for preset in PRESETS {
            let flags = [&preset[..], &["--read", "~/.npmrc"]].concat();
            assert_eq!(inside(fx, &flags, "cat ~/.npmrc"), FILES[3].1.trim_end());
        }
        let plan = fx.subcommand("explain", &[]).output().stdout;
        assert!(plan.contains("_authToken") && !plan.contains("s3cret"), "{plan}");
    });
}

#[test]
fn a_file_that_cannot_be_parsed_reads_as_empty_and_a_line_says_so() {
    with_tools(&[], |fx| {
        for (name, text) in [
            (".config/uv/uv.toml", "url = 'https://me:s3cret@a.test"),
            (".gitconfig", "[user]\rname = A\r[sendemail]\rsmtpPass = s3cret\r"),
        ] {
            let outcome = fx.sandbox(&[]).run(&["cat", &fx.write(fx.home(name), text)]);
            outcome.exits(0).says(&format!("{name} cannot be checked for credentials"));
            assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("s3cret"));
        }
    });
}

#[test]
fn pip_and_npm_use_the_mirror_from_a_file_and_from_a_variable() {
    with_tools(&["npm", "pip3"], |fx| {
        fx.write(fx.home(".config/pip/pip.conf"), FILES[1].1.trim_start_matches('\u{feff}'));
        fx.write(fx.home(".npmrc"), FILES[3].1);
        let script = "pip3 config get global.index-url
            npm --no-update-notifier config get @s:registry registry | cut -d= -f2; echo $UV_INDEX_URL";
        let sandbox = fx.sandbox(&PRESETS[usize::from(fx.user.is_root())]);
        let sandbox = sandbox.env("NPM_CONFIG_REGISTRY", "https://b.test/");
        assert_eq!(
            shell(sandbox.env("UV_INDEX_URL", "https://me:s3cret@c.test/"), script),
            "https://a.test/simple\nhttps://a.test/\nhttps://b.test/\nhttps://c.test/"
        );
    });
}

fn write_git_config(fx: &Fixture) {
    let config = "[user]\nname = T\nemail = home@a.test\n[include]\npath = conf/more\n\
                  [includeIf \"gitdir:~/work/\"]\npath = ~/conf/work\n";
    fx.write(fx.home("dotfiles/gitconfig"), config);
    let more = "[core]\nexcludesFile = ~/conf/ignored\nhooksPath = ~/conf/hooks\n\
                [sendemail]\nsmtpPass = s3cret\n[include]\npath = ~/.aws/credentials\n";
    fx.write(fx.home("conf/more"), more);
    fx.write(fx.home("conf/work"), "[user]\nemail = work@a.test\n");
    fx.write(fx.home("conf/ignored"), "local\n");
    fx.write(fx.home("conf/hooks/commit-msg"), "#!/bin/sh\necho hooked > $1\n");
    fx.write(fx.home("conf/unnamed"), "s3cret");
    fx.write(fx.home(".aws/credentials"), "[default]\nid = s3cret\n");
    fx.write(fx.home(".config/git/attributes"), "a marked\n");
    on_host(fx, "chmod +x ~/conf/hooks/commit-msg");
}

#[test]
fn what_gits_config_includes_and_names_applies() {
    with_git(|fx| {
        write_git_config(fx);
        for flags in PRESETS {
            let project = fx.mkdir(fx.home(&format!("work/{}", flags[1])));
            on_host(fx, &format!("cd {project}; git init -q; touch a local"));
            let script = format!(
                "git add .; git commit -qm 1; git log --format='%ae %s'; git ls-files
                git check-attr marked a; git config -l | grep s3cret || grep -rs s3cret {} || true",
                fx.home("conf")
            );
            let shown = shell(fx.sandbox(&flags).current_dir(&project), &script);
            assert_eq!(shown, "work@a.test hooked\na\na: marked: set");
        }
    });
}

#[test]
fn certificates_that_a_variable_names_show_without_the_keys_beside_them() {
    with_tools(&[], |fx| {
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let key = "-----BEGIN PRIVATE KEY-----\ns3cret\n-----END PRIVATE KEY-----\n";
        let both = fx.write(fx.outside("both.pem"), [key, certificate].concat());
        fx.write(fx.outside("certs/ca.pem"), certificate);
        fx.write(fx.outside("certs/ca.key"), key);
        fx.symlink("ca.pem", fx.outside("certs/1234.0"));
        for flags in PRESETS {
            let sandbox = fx.sandbox(&flags).env("NODE_EXTRA_CA_CERTS", &both);
            let sandbox = sandbox.env("SSL_CERT_DIR", fx.outside("certs"));
            let script =
                "cat $NODE_EXTRA_CA_CERTS $SSL_CERT_DIR/1234.0; ! cat $SSL_CERT_DIR/ca.key";
            assert_eq!(shell(sandbox, script), certificate.repeat(2).trim_end());
        }
    });
}

#[test]
fn a_config_that_a_command_wrote_cannot_have_other_files_shown() {
    with_tools(&[], |fx| {
        let secret = fx.write(fx.outside("secret"), "s3cret");
        let config = fx
            .write(fx.home(".config/pip/pip.conf"), format!("[install]\nconstraint = {secret}\n"));
        fx.sandbox(&[]).probe(&["read", &secret]).allowed();
        inside(fx, &["--write", &fx.home(".config/pip")], "true");
        fx.sandbox(&[]).probe(&["read", &secret]).denied();
        fx.sandbox(&[]).probe(&["read", &config]).allowed();
    });
}

/// Each file, its text, and what must be left of it. Only the `s3cret` needs a copy.
const OTHER_SHAPES: &[(&str, &str, &str)] = &[
    (".gitconfig", "[user]\nname = kept\n# smtpPass = s3cret\n", "kept"),
    (".gitconfig", "[user]\nname = kept\n# proxy = me:s3cret@a.test\n", "kept"),
    (
        ".gitconfig",
        "[alias]\nup = !curl -u me:s3cret a.test\ng = grep password=\n",
        "grep password=",
    ),
    (".gitconfig", "[gitlab]\npat = s3cret\nuser = kept\n", "kept"),
    (".condarc", "channels:\n  - one # token: s3cret\n  - two\n", "- one\n  - two"),
    (".condarc", "channels: [https://a.test/x/t/s3cret, two]\n", "[https://a.test/x, two]"),
    (
        ".config/pip/pip.conf",
        "[global]\nindex-url = https://me:12/s3cret@a.test/\n",
        "https://a.test/",
    ),
    (".nvm/versions/node/v22/etc/npmrc", "fund=false\n_authToken=s3cret\n", "fund=false"),
    (
        ".pyenv/versions/3.12/pip.conf",
        "[global]\nindex-url=https://s3cret@a.test\n",
        "https://a.test",
    ),
    ("miniconda3/.condarc", "channels:\n- https://a.test/t/s3cret/c\n", "https://a.test/c"),
    ("miniconda3/envs/a/pip.conf", "[global]\nindex-url=https://s3cret@a.test\n", "https://a.test"),
    ("venv/pip.conf", "[global]\nindex-url=https://s3cret@a.test\n", "https://a.test"),
    (
        ".sdkman/candidates/maven/3/conf/settings.xml",
        "<settings><offline/><servers><server><password>s3cret</password></server></servers></settings>",
        "<offline/>",
    ),
];

#[test]
fn credentials_in_comments_command_lines_and_toolchains_are_taken_out() {
    with_tools(&[], |fx| {
        for (name, text, kept) in OTHER_SHAPES {
            let file = fx.write(fx.home(name), text);
            let read = |flags: &[&str]| {
                let sandbox = fx.sandbox(flags).env("VIRTUAL_ENV", fx.home("venv"));
                shell(sandbox, &format!("cat {file} ~/{name}"))
            };
            for shown in PRESETS.map(|flags| read(&flags)) {
                assert!(shown.contains(kept) && !shown.contains("s3cret"), "{name}: {shown}");
            }
            assert!(read(&["--read", &file]).contains("s3cret"), "{name}");
        }
    });
}

#[test]
fn a_filter_that_scrubs_a_secret_either_runs_or_stops_git() {
    with_tools(&["git"], |fx| {
        fx.write(".gitattributes", "app.conf filter=strip\n");
        fx.write("app.conf", "password=s3cret\n");
        on_host(fx, "git init -q");
        let add = |clean: &str| {
            fx.write(fx.home(".gitconfig"), format!("[filter \"strip\"]\nclean = {clean}\n"));
            fx.sandbox(&[]).run(&["sh", "-ec", "git add app.conf; git show :app.conf"])
        };
        add("sed s/password=s3cret/password=/").exits(128).says("seems to hold a secret");
        assert_eq!(on_host(fx, "git ls-files"), "");
        assert_eq!(add("sed 's/^password=.*/password=/'").exits(0).stdout, "password=\n");
    });
}

#[test]
fn a_path_is_found_behind_a_variable_before_a_comment_and_beside_cargos_config() {
    with_tools(&[], |fx| {
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let named = ["ca/npm.pem", "ca/conda.pem", "ca/cargo.pem", "wheels/a.whl", "pins.txt"];
        named.iter().chain(&["ca/other"]).for_each(|it| drop(fx.write(fx.home(it), certificate)));
        fx.write(fx.home(".npmrc"), "cafile=${HOME}/ca/npm.pem ; ours\n");
        fx.write(fx.home(".condarc"), "ssl_verify: ~/ca/conda.pem  # ours\n");
        fx.write(fx.home(".cargo/config.toml"), "[http]\ncainfo = 'ca/cargo.pem'\n");
        let links =
            format!("[global]\nfind-links =\n  https://a.test\n  file://{}\n", fx.home("wheels"));
        fx.write(fx.home(".config/pip/pip.conf"), links);
        for flags in PRESETS {
            let sandbox = fx.sandbox(&flags).env("PIP_CONSTRAINT", fx.home("pins.txt"));
            let script = format!("cd; cat {}; ! cat ca/other", named.join(" "));
            assert_eq!(shell(sandbox, &script), certificate.repeat(5).trim_end());
        }
    });
}

#[test]
fn gits_settings_in_variables_apply_less_their_secrets() {
    with_tools(&["git"], |fx| {
        let mut sandbox = fx.sandbox(&[]).env("GIT_CONFIG_COUNT", "2").env("GOFLAGS", "-mod=mod");
        let settings = [("http.https://a.test/.extraHeader", "X: s3cret"), ("user.name", "A B")];
        for (index, (key, value)) in settings.into_iter().enumerate() {
            sandbox = sandbox.env(format!("GIT_CONFIG_KEY_{index}"), key);
            sandbox = sandbox.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        let script = "git config user.name; echo $GOFLAGS $UV_LINK_MODE; ! env | grep s3cret";
        assert_eq!(shell(sandbox, script), "A B\n-mod=mod copy");
    });
}

#[test]
fn a_maven_server_stays_if_its_password_is_a_variable_that_is_passed() {
    with_tools(&[], |fx| {
        let server =
            "<server><id>a</id><username>me</username><password>${env.PW}</password></server>";
        fx.write(
            fx.home(".m2/settings.xml"),
            format!("<settings><servers>{server}</servers></settings>"),
        );
        let read = |flags| shell(fx.sandbox(flags).env("PW", "x"), "cat ~/.m2/settings.xml");
        assert!(read(&["--env", "PW"]).contains(server));
        assert!(!read(&[]).contains("<server>"));
    });
}
