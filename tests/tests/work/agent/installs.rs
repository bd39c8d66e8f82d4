//! What a command installs for the user lands in the private home, beside what the user has.

use sandbox_tests::{make_wheel, on_host};

use super::{agent, output, shell};
use crate::with_tools;

#[test]
fn programs_in_the_private_home_are_found_even_if_the_users_directories_are_not_on_path() {
    with_tools(&[], |fx| {
        let install = "mkdir -p ~/.local/bin ~/go/bin; cp /bin/echo ~/.local/bin/one
            cp /bin/echo ~/go/bin/two; cp /bin/false ~/.local/bin/cat";
        output(fx, &[], install);
        assert_eq!(output(fx, &[], "one 1; two 2 | cat"), "1\n2");
    });
}

#[test]
fn installers_can_lock_their_directories_and_see_the_users_pythons() {
    with_tools(&[], |fx| {
        let locks =
            ["uv/tools/.lock", "uv/python/.lock", "uv/python/.temp/a", "pipx/venvs/.a.lock"];
        let locks = locks.map(|it| format!(".local/share/{it}"));
        locks.iter().for_each(|it| drop(fx.write(fx.home(it), "host")));
        fx.write(fx.home(".local/share/uv/python/cpython-3.1.2/bin/python"), "python");
        fx.symlink("cpython-3.1.2", fx.home(".local/share/uv/python/cpython-3.1"));
        let write = "cd; for it in LOCKS; do mkdir -p ${it%/*}; echo own > $it; done";
        output(fx, &[], &write.replace("LOCKS", &locks.join(" ")));
        assert!(locks.iter().all(|it| fx.read(fx.home(it)).unwrap() == "host"));

        // uv lists only the entries that are directories themselves.
        let list = "cd ~/.local/share/uv/python; find . -maxdepth 1 -type d -name 'cpython*'";
        let read = format!("{list}; cat cpython-3.1/bin/python");
        assert_eq!(output(fx, &[], &read), "./cpython-3.1.2\npython");
        on_host(fx, "rm -r ~/.local/share/uv/python/cpython*");
        assert_eq!(output(fx, &[], list), "");
    });
}

#[test]
fn pip_upgrades_a_package_of_the_users_and_leaves_theirs() {
    with_tools(&["python3", "pip3"], |fx| {
        let [old, new] = [1, 2].map(|it| make_wheel("own/__init__.py", it, &it.to_string()));
        let install = "PIP_BREAK_SYSTEM_PACKAGES=1 pip3 -q --disable-pip-version-check \
                       install --user --no-index -f . -U own";
        let import = "python3 -Bc 'import own'";
        on_host(fx, &format!("{old}; {install}; {new}"));
        assert_eq!(output(fx, &[], &format!("{import}; {install}")), "1");
        assert_eq!(output(fx, &[], import), "2");
        assert_eq!(on_host(fx, import), "1");
    });
}

#[test]
fn pyenvs_wrapper_of_pip_does_not_fail_for_its_read_only_shims() {
    with_tools(&["bash"], |fx| {
        // As pyenv does, the shim sources each hook and then executes the wrapper.
        let shim = "#!/bin/bash\nPATH=${0%/*}/../libexec:$PATH
            for hook in $PYENV_HOOK_PATH/exec/*.bash; do test ! -e $hook || . $hook; done; exec wrapper";
        fx.write_program(fx.home(".pyenv/shims/pip"), shim);
        fx.write_program(fx.home(".pyenv/libexec/wrapper"), "#!/bin/bash -e\npyenv-rehash");
        fx.write_program(
            fx.home(".pyenv/libexec/pyenv-rehash"),
            "#!/bin/sh\ntouch ~/.pyenv/shims/new",
        );
        output(fx, &[], "~/.pyenv/shims/pip; ! PYENV_HOOK_PATH= ~/.pyenv/shims/pip");
        assert!(!fx.exists(fx.home(".pyenv/shims/new")));
    });
}

#[test]
fn npm_installs_globally_and_keeps_the_users_programs_and_global_config() {
    with_tools(&["node", "npm"], |fx| {
        for name in ["old", "new"] {
            let manifest = format!(r#"{{"name": "@s/{name}", "version": "1.0.0", "bin": "a.js"}}"#);
            fx.write(format!("{name}/package/package.json"), manifest);
            fx.write(format!("{name}/package/a.js"), format!("#!/bin/sh\necho {name}"));
            on_host(fx, &format!("tar czf {name}.tgz -C {name} package"));
        }
        let install = "npm install -g --silent --offline --no-audit";
        fx.write(fx.home(".npmrc"), "prefix=${HOME}/.npm-global\n");
        let global = fx.write(fx.outside("npmrc"), "registry=https://a.test/\n");
        on_host(fx, &format!("{install} ./old.tgz"));
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", fx.home(".npm-global/bin"));
        let sandbox = agent(fx, &[]).env("PATH", path).env("NPM_CONFIG_GLOBALCONFIG", global);
        // nvm refuses to work with a prefix in either place.
        let script = format!(
            "{install} ./new.tgz; old; new; npm --no-update-notifier config get registry
            ! env | cat - ~/.npmrc | grep -i prefix"
        );
        assert_eq!(shell(sandbox, &script).exits(0).stdout, "old\nnew\nhttps://a.test/\n");
        assert_eq!(on_host(fx, "ls ~/.npm-global/bin"), "old");
    });
}
