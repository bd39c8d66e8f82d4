//! Real clients, with no flag for certificates. Each script prints `welcome` if the server took its token.

use std::path::Path;

use sandbox_tests::{make_wheel, tool};

use super::mock::{Mock, one_mock, prints};
use crate::support::UNSET_PROXY;

/// The toolchain that holds `program`, as flags that show it and put it on the path.
pub fn toolchain(program: &Path) -> String {
    let bin = program.canonicalize().expect("it exists").with_file_name("");
    let top = bin.parent().expect("a parent").display();
    format!("--read {top} --env PATH={}:/usr/local/bin:/usr/bin:/bin", bin.display())
}

/// Runs `fetch` with the proxy variables and without.
#[track_caller]
fn check(mock: &Mock<'_>, flags: &str, fetch: &str) {
    let once = format!("(cd $(mktemp -d); export HOME=$(pwd) U=https://a.test:$P; {fetch})");
    let outcome = mock
        .run(&format!("--secret T@a.test:$P {flags}"), &format!("{once}; {UNSET_PROXY}; {once}"));
    prints(&outcome, "welcome\nwelcome\n");
    assert!(!outcome.stderr.contains("sandbox-runner:"), "{outcome:?}");
}

#[test]
fn git_clones_and_pushes_with_no_credential_helper() {
    one_mock(&["git"], "git init -q --bare site/r.git", |mock| {
        let fetch =
            "git clone -q $U/r.git . 2>/dev/null; head -c 1500000 /dev/urandom >f; git add f
            git -c user.name=a -c user.email=a@a.test commit -qm welcome; git push -q origin HEAD &&
            git clone -q https://user@a.test:$P/r.git again && git -C again log -1 --format=%s";
        check(mock, "", fetch);
    });
}

#[test]
fn python() {
    const CLIENTS: &str = r#"python3 - <<'END'
import os, ssl, urllib.request, httpx, requests
url, headers = os.environ["U"], {"Authorization": "Bearer " + os.environ["T"]}
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
request = urllib.request.Request(url, headers=headers)
texts = {urllib.request.urlopen(request, context=it).read().decode() for it in (None, strict)}
texts |= {requests.get(url, headers=headers).text, requests.get(url, auth=("u", os.environ["T"])).text}
texts |= {httpx.Client(http2=it).get(url, headers=headers).text for it in (False, True)}
print(*texts, end="")
END
"#;
    one_mock(&["python3"], "", |mock| {
        let imports =
            mock.fx.command("python3").args(["-c", "import h2, httpx, requests"]).output();
        match imports.is_ok_and(|it| it.status.success()) {
            true => check(mock, "", CLIENTS),
            false => sandbox_tests::skip("httpx", "python3 lacks httpx, h2 or requests"),
        }
    });
}

#[test]
fn pip() {
    let prepare = format!(
        "mkdir -p site/simple/page; cd site/simple/page; {}
        echo '<a href=page-1-py3-none-any.whl>page</a>' >index.html",
        make_wheel("page.py", 1, "welcome")
    );
    one_mock(&["pip"], &prepare, |mock| {
        let fetch = "PIP_CONFIG_FILE=/dev/null PIP_INDEX_URL=https://__token__:$T@a.test:$P/simple \
            python3 -m pip -q --disable-pip-version-check install -t . page && python3 -c 'import page'";
        check(mock, "", fetch);
    });
}

#[test]
fn node_fetch() {
    let fetch = "node -e 'fetch(process.env.U, {headers: {authorization: process.env.T}})
        .then(it => it.text()).then(it => process.stdout.write(it))'";
    one_mock(&[], "", |mock| check(mock, "", fetch));
}

#[test]
fn npm_with_a_token_named_in_the_users_npmrc() {
    let prepare = r#"mkdir site/@acme; echo '{"name": "@acme/page", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {"name": "@acme/page", "version": "1.0.0", "description": "welcome"}}}' >site/@acme/page"#;
    one_mock(&["npm"], prepare, |mock| {
        let settings =
            "registry=https://a.test:$P/\n//a.test:$P/:_authToken=${T}\nupdate-notifier=false";
        let file = mock.fx.write(mock.fx.home(".npmrc"), mock.expand(settings));
        check(mock, "", &format!("npm_config_userconfig={file} npm view @acme/page description"));
    });
}

#[test]
fn cargo() {
    let prepare = r#"mkdir -p site/api/v1/crates/page
        echo '{"users": [{"id": 1, "login": "welcome"}]}' >site/api/v1/crates/page/owners"#;
    one_mock(&[], prepare, |mock| {
        let config =
            r#"{"dl": "https://a.test:$P", "api": "https://a.test:$P", "auth-required": true}"#;
        mock.fx.write(mock.fx.path("mock/site/config.json"), mock.expand(config));
        let fetch = "export CARGO_HOME=$HOME CARGO_REGISTRIES_OWN_INDEX=sparse+$U/ CARGO_REGISTRIES_OWN_TOKEN=$T
            CARGO_REGISTRIES_OWN_CREDENTIAL_PROVIDER=cargo:token cargo owner --list --registry own page";
        check(mock, &toolchain(env!("CARGO").as_ref()), fetch);
    });
}

#[test]
fn go() {
    let prepare = r#"mkdir -p site/example.com/welcome/@v
        echo '{"Version": "v1.0.0"}' >site/example.com/welcome/@v/v1.0.0.info
        echo 'module example.com/welcome' >site/example.com/welcome/@v/v1.0.0.mod
        echo v1.0.0 >site/example.com/welcome/@v/list"#;
    one_mock(&["go"], prepare, |mock| {
        let fetch =
            "export GOPROXY=https://user:$T@a.test:$P GOSUMDB=off GOFLAGS= GOMODCACHE=$HOME/m
            basename $(go list -m -f {{.Path}} example.com/welcome@v1.0.0)";
        check(mock, &toolchain(&tool("go").expect("go")), fetch);
    });
}

#[test]
fn java() {
    const CLIENT: &str = r#"cat >Get.java <<'END'
import java.net.http.*;
class Get { public static void main(String[] url) throws Exception {
    var request = HttpRequest.newBuilder(java.net.URI.create(url[0])).header("Authorization", System.getenv("T"));
    System.out.print(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
} }
END
java -Djavax.net.ssl.trustStorePassword=changeit Get.java https://a.test:$P"#;
    // Java ignores the proxy variables, so one run is enough.
    one_mock(&["java"], "", |mock| prints(&mock.run("--secret T@a.test:$P", CLIENT), "welcome\n"));
}
