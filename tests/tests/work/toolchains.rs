//! Compilers, interpreters and their package managers.

use sandbox_tests::{make_wheel, on_host, try_on_host};

use crate::{inside, with_tools};

#[test]
fn make_and_gcc_build_a_program_that_then_runs() {
    with_tools(&["make", "gcc"], |fx| {
        fx.write("hello.c", "#include <stdio.h>\nint main(void) { return puts(\"hello\") < 0; }\n");
        assert_eq!(inside(fx, &[], "make -s -j2 CC=gcc hello; ./hello"), "hello");
    });
}

#[test]
fn java_compiles_and_runs() {
    with_tools(&["javac", "java"], |fx| {
        let body = "new ProcessBuilder(\"true\").start().waitFor(); \
                    System.out.println(java.nio.file.Files.size(java.nio.file.Files.createTempFile(null, null)));";
        fx.write(
            "A.java",
            format!(
                "class A {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
            ),
        );
        assert_eq!(inside(fx, &[], "javac -J-XX:TieredStopAtLevel=1 A.java; java A"), "0");
    });
}

#[test]
fn python_has_processes_sockets_and_loopback() {
    const PROGRAM: &str = r#"
import asyncio, multiprocessing, os, tempfile

async def echo(reader, writer):
    writer.write(await reader.readline())

async def ask(connection):
    reader, writer = await connection
    writer.write(b"ok\n")
    print((await reader.readline()).decode().strip())

async def main():
    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    await ask(asyncio.open_connection("localhost", server.sockets[0].getsockname()[1]))
    for path in ["own.sock", os.path.join(tempfile.mkdtemp(), "own.sock")]:
        server = await asyncio.start_unix_server(echo, path)
        await ask(asyncio.open_unix_connection(path))
    await (await asyncio.create_subprocess_exec("true")).wait()

if __name__ == "__main__":
    for method in ["fork", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    asyncio.run(main())
"#;
    with_tools(&["python3"], |fx| {
        fx.write("program.py", PROGRAM);
        // On macOS the loopback is the host's, so it is closed while the network is off.
        let flags: &[_] = if cfg!(target_os = "macos") { &["--net"] } else { &[] };
        assert_eq!(inside(fx, flags, "python3 program.py"), "[1, 2]\n[1, 2]\nok\nok\nok");
    });
}

/// Lists all in the home directory but the sandbox's own state.
const LIST_HOME: &str = "cd; find . -name sandbox-runner -path './.local/*' -prune -o -print";

#[test]
fn pip_installs_into_a_new_virtual_environment() {
    with_tools(&["python3"], |fx| {
        if try_on_host(fx, "python3 -c 'import ensurepip'").status != 0 {
            return sandbox_tests::skip("python3-venv", "python3 has no ensurepip");
        }
        on_host(fx, &make_wheel("own.py", 1, "installed"));
        let script = "python3 -m venv .venv
            .venv/bin/pip -q --disable-pip-version-check install --no-index -f . own
            .venv/bin/python -m own";
        assert_eq!(inside(fx, &[], script), "installed");
        assert_eq!(on_host(fx, LIST_HOME), ".\n./.local\n./.local/state");
    });
}

#[test]
fn node_has_webassembly_and_children_and_npm_installs() {
    const PROGRAM: &str = "
        new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0])));
        const pages = new WebAssembly.Memory({ initial: 2 }).buffer.byteLength / 65536;
        console.log(require('own'), pages, require('child_process').execSync('echo child').toString());";
    with_tools(&["node", "npm"], |fx| {
        fx.write("package.json", "{}");
        fx.write("package/package.json", r#"{"name": "own", "version": "1.0.0"}"#);
        fx.write("package/index.js", "module.exports = 'installed';");
        fx.write("program.js", PROGRAM);
        let script = "tar czf own.tgz package; npm install --silent --offline --no-audit ./own.tgz; node program.js";
        assert_eq!(inside(fx, &[], script), "installed 2 child");
        assert_eq!(on_host(fx, LIST_HOME), ".\n./.local\n./.local/state");
    });
}

#[test]
fn programs_under_the_home_run_if_they_are_of_a_toolchain() {
    with_tools(&[], |fx| {
        for (directory, status) in [
            (".pyenv/versions/3/bin", 0),
            (".nvm/versions/node/22/bin", 0),
            (".sdkman/candidates/java/21/bin", 0),
            (".local/bin", 0),
            ("own-jdk/bin", 0),
            ("projects/bin", 127),
        ] {
            let directory = fx.mkdir(fx.home(directory));
            on_host(fx, &format!("cd {directory}; echo '#!/bin/sh' > tool; chmod +x tool"));
            let sandbox = fx.sandbox(&[]).env("JAVA_HOME", fx.home("own-jdk"));
            sandbox.run(&[&format!("{directory}/tool")]).exits(status);
        }
    });
}

#[test]
fn what_pip_and_npm_cache_lasts_for_that_workspace_and_spares_the_hosts() {
    const CACHES: &str = "for cache in $XDG_CACHE_HOME/pip $npm_config_cache; do mkdir -p $cache";
    with_tools(&[], |fx| {
        let hosts = [".cache/pip/file", ".npm/file"].map(|it| fx.write(fx.home(it), "host"));
        inside(fx, &["--net"], &format!("{CACHES}; echo own > $cache/file; done"));
        let read = format!("{CACHES}; cat $cache/file || echo none; done");
        assert_eq!(inside(fx, &[], &read), "own\nown");
        assert_eq!(inside(fx, &["--workspace", &fx.outside("")], &read), "none\nnone");
        assert_eq!(hosts.map(|it| fx.read(it).unwrap()), ["host", "host"]);
    });
}
