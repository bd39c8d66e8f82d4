//! Recognises credentials in the names and values of settings.

/// A key whose last part ends in one of these holds a secret.
const SECRET_ENDINGS: &[&str] = &[
    "accesskey",
    "apikey",
    "auth",
    "authkey",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pat",
    "privatekey",
    "pwd",
    "secret",
    "secretkey",
    "sonarlogin",
    "token",
];
const HARMLESS_ENDINGS: &[&str] = &["askpass", "bypass", "compat"];

/// In a command line or a comment, a secret follows one of these words.
const SECRET_WORDS: &[&str] = &[
    "api-key", "api_key", "apikey", "_auth", "bearer", "basic", "passwd", "password", "pwd",
    "secret", "sshpass", "token",
];
/// These words need no `=` or `:` before their secret.
const HEADER_WORDS: &[&str] = &["basic", "bearer", "token"];
/// A word of a command line, a later option, and what precedes the password in its argument.
const PASSWORD_OPTIONS: &[(&str, &str, &str)] = &[
    ("curl", "-u", ":"),
    ("curl", "--user", ":"),
    ("curl", "--proxy-user", ":"),
    ("login", "-p", ""),
    ("sshpass", "-p", ""),
];
/// A filter writes one of these in place of a secret.
const PLACEHOLDERS: &[&str] = &["changeme", "hidden", "masked", "redacted", "removed", "xxx"];
const QUOTES: [char; 2] = ['"', '\''];

/// Services start their tokens with these.
const TOKEN_PREFIXES: &[&str] = &[
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "npm_",
    "pypi-",
    "sk-",
    "xoxb-",
    "xoxp-",
];
const SHORTEST_TOKEN: usize = 20;

/// Returns whether a setting of this name and value is a secret.
pub(super) fn is_secret(key: &str, value: &str) -> bool {
    let letters = key.bytes().filter(u8::is_ascii_alphabetic);
    let key: String = letters.map(|it| char::from(it.to_ascii_lowercase())).collect();
    let ends_with = |endings: &[&str]| endings.iter().any(|it| key.ends_with(it));
    let is_switch =
        ["", "true", "false", "yes", "no"].iter().any(|it| value.eq_ignore_ascii_case(it));
    ends_with(SECRET_ENDINGS) && !ends_with(HARMLESS_ENDINGS) && !is_switch
}

/// Returns whether free text spells out a secret, as `password=abc` and `Bearer abc1` do. A reference
/// such as `password=$TOKEN` does not, and nor does a pattern such as `password=.*`.
///
/// Every start checks each comment of the user's files. So a word is first looked for with `contains`,
/// which is many times faster than finding where it is.
pub(super) fn spells_secret(text: &str) -> bool {
    let mut text = text.to_ascii_lowercase();
    if text.contains('\\') {
        text = text.replace("\\\"", "\"");
    }
    let follows = |word: &&str| {
        let mut found = text.match_indices(word);
        found.any(|(at, _)| introduces_secret(&text[..at], word, &text[at + word.len()..]))
    };
    let is_token = |word: &[u8]| {
        word.len() >= SHORTEST_TOKEN
            && word.iter().any(u8::is_ascii_digit)
            && TOKEN_PREFIXES.iter().any(|it| word.starts_with(it.as_bytes()))
    };
    let ends_word = |byte: &u8| !matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    SECRET_WORDS.iter().filter(|word| text.contains(*word)).any(follows)
        || PASSWORD_OPTIONS.iter().any(|(program, ..)| text.contains(program))
            && text.split([';', '|', '\n']).any(has_password_option)
        || text.contains("private key--")
        || text.as_bytes().split(ends_word).any(is_token)
}

fn introduces_secret(before: &str, word: &str, after: &str) -> bool {
    let rest = after.trim_start_matches(QUOTES).trim_start();
    if let Some(value) = rest.strip_prefix(['=', ':']) {
        // In a shell, `password= next` has an empty value.
        let value = if after.starts_with('=') { value } else { value.trim_start() };
        // The value for `printf` is taken to be its last argument.
        if value.trim_start_matches(QUOTES).starts_with("%s") && before.contains("printf") {
            let arguments = value.split([';', '|', '&', '>']).next().unwrap_or_default();
            return !arguments.contains(['`', '('])
                && arguments.split_whitespace().skip(1).last().is_some_and(is_literal);
        }
        return is_literal(value);
    }
    let first = rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '_' && it != '-').next();
    let is_random = first.is_some_and(|it| {
        it.contains(|it: char| it.is_ascii_digit()) && it.contains(char::is_alphabetic)
    });
    let is_header = HEADER_WORDS.contains(&word) && (is_random || before.contains("authorization"));
    after.starts_with([' ', '\t'])
        && (is_header || before.ends_with("--"))
        && !rest.starts_with('-')
        && is_literal(rest)
}

fn has_password_option(command: &str) -> bool {
    PASSWORD_OPTIONS.iter().any(|(program, option, mark)| {
        let Some((_, arguments)) = command.split_once(&format!("{program} ")) else { return false };
        // What follows the options of `sshpass` is another command, whose `-p` is a port.
        let own = arguments.split("ssh ").next().unwrap_or_default();
        format!(" {own}").split(&format!(" {option}")).skip(1).any(|rest| {
            let argument = rest.split_whitespace().next().and_then(|it| it.split_once(mark));
            argument.is_some_and(|(_, password)| is_literal(password))
        })
    })
}

/// Returns whether `text` starts with a value, and not with a reference, a pattern or a placeholder.
fn is_literal(text: &str) -> bool {
    let text = text.strip_prefix(QUOTES).unwrap_or(text);
    let word = text.split(|it: char| it.is_whitespace() || "\"';|".contains(it)).next();
    let word = word.unwrap_or_default();
    // This is the end of an expression of sed's, as in `/^password=/d`.
    let ends_expression = word.starts_with('/') && word.len() < 8;
    word.contains(char::is_alphanumeric)
        && !word.starts_with(['$', '`', '%', '\\', '[', '(', '<', '{'])
        && ![".*", ".+", "**"].iter().chain(PLACEHOLDERS).any(|it| word.starts_with(it))
        && !ends_expression
}

/// Returns the text with the credentials taken out of each URL in it.
pub(super) fn redact_urls(text: &str) -> String {
    let (mut redacted, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once("://") {
        let scheme =
            before.rsplit(|it: char| !it.is_ascii_alphanumeric()).next().unwrap_or_default();
        // In a list, the next URL's scheme ends this one.
        let next = after.find("://").and_then(|at| after[..at].rfind([',', '|']));
        let end = after.find(char::is_whitespace).into_iter().chain(next).min();
        let word = &after[..end.unwrap_or(after.len())];
        let start = login_length(word, scheme.eq_ignore_ascii_case("ssh"));
        // A password may hold any of these, so they end only what follows it.
        let address = word[start..].split(['"', '\'', '<', '>', ',', '|']).next();
        let address = address.unwrap_or_default().trim_end_matches([']', '}', ')', ';']);
        redacted.extend([before, "://", &without_tokens(address)]);
        rest = &after[start + address.len()..];
    }
    redacted + rest
}

/// Takes the login out of a proxy's address, which need have no scheme and has no path.
pub(super) fn redact_proxy(text: &str) -> String {
    let Some((login, address)) = text.rsplit_once('@') else { return text.into() };
    let quote = login.len() - login.trim_start_matches(QUOTES).len();
    [&login[..login.find("://").map_or(quote, |at| at + 3)], address].concat()
}

/// Returns where the host starts in a URL without its scheme. A user name alone is often a token,
/// except for ssh.
fn login_length(url: &str, keeps_user: bool) -> usize {
    let ends_login = |at: &usize| {
        let (login, rest) = (&url[..*at], &url[at + 1..]);
        let Some((start, _)) = login.split_once(['/', '"', '\'', '<', '>']) else {
            return !keeps_user || login.contains(':');
        };
        // People leave a slash or a quote in a password unescaped, but `host:8080/@scope` and
        // `host:8080/package@1.0` have a port.
        match start.rsplit('@').next().and_then(|it| it.rsplit_once(':')) {
            Some((_, port)) if port.parse::<u16>().is_ok() => {
                !login.ends_with('/') && starts_with_host(rest)
            }
            Some((_, password)) => !password.ends_with(']'),
            None => false,
        }
    };
    url.rmatch_indices('@').map(|(at, _)| at).find(ends_login).map_or(0, |at| at + 1)
}

fn starts_with_host(text: &str) -> bool {
    let host = text.split(['/', ':']).next().unwrap_or_default();
    let is_name = host.rsplit('.').next().is_some_and(|it| it.starts_with(char::is_alphabetic));
    is_name && text.contains(['.', '/', ':']) || host.parse::<std::net::Ipv4Addr>().is_ok()
}

/// Takes the tokens out of the path and the query of a URL.
fn without_tokens(url: &str) -> String {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let mut parts: Vec<_> = address.split('/').collect();
    // A conda channel has its token in the path, as `/t/TOKEN/`.
    if let Some(at) = (2..parts.len()).find(|at| parts[at - 1] == "t" && !parts[*at].is_empty()) {
        parts.drain(at - 1..=at);
    }
    let is_public = |pair: &&str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = name.to_ascii_lowercase();
        !pair.is_empty()
            && !is_secret(&name, value)
            && !["key", "sig", "signature"].iter().any(|it| name.ends_with(it))
    };
    let query: Vec<_> = query.split('&').filter(is_public).collect();
    let mark = if query.is_empty() && !url.ends_with('?') { "" } else { "?" };
    [&parts.join("/"), mark, &query.join("&")].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_their_credentials_and_nothing_else() {
        for (text, redacted) in [
            ("https://me:pw@h.test/simple", "https://h.test/simple"),
            ("https://tok@h.test/a@b", "https://h.test/a@b"),
            ("https://me@corp.test:p@w@h.test/", "https://h.test/"),
            ("https://me:p/w@h.test/", "https://h.test/"),
            (
                "https://a:b@one.test,https://c:d@two.test|direct",
                "https://one.test,https://two.test|direct",
            ),
            ("sparse+https://h.test/i?token=x&v=1 #", "sparse+https://h.test/i?v=1 #"),
            ("https://h.test/t/tk-1/main", "https://h.test/main"),
            ("ssh://git:pw@h.test/a", "ssh://h.test/a"),
            ("https://h.test/api/repo/t/tk-1/main", "https://h.test/api/repo/main"),
            ("[https://h.test/t/tk, https://h.test/t/tk]", "[https://h.test, https://h.test]"),
            ("https://h.test/t/tk,defaults", "https://h.test,defaults"),
            ("'https://me:p'w@h.test/'", "'https://h.test/'"),
            ("https://me@corp.test:ab/c@host/", "https://host/"),
            ("https://me:12/c@host/", "https://host/"),
        ] {
            assert_eq!(redact_urls(text), redacted);
        }
        for text in [
            "ssh://git@h.test/a",
            "git@h.test:a",
            "https://h.test:8080/@s/p",
            "http://[::1]/@s",
            "https://h.test:8080/p@1.0/a",
            "git+https://h.test:8443/a.git@main",
            "['https://h.test','me@h.test']",
            "://",
            "a://?",
        ] {
            assert_eq!(redact_urls(text), text);
        }
        assert_eq!(redact_proxy("me:pw@proxy.test:8080"), "proxy.test:8080");
        assert_eq!(redact_proxy("'me:p'w@proxy.test'"), "'proxy.test'");
    }

    #[test]
    fn secrets_are_told_from_ordinary_settings() {
        for key in [
            "//h/:_authToken",
            "_auth",
            "sendemail.smtpPass",
            "registry.secret-key",
            "github.oauth-token",
            "gitlab.pat",
            "profiles.profile.properties.sonar.login",
        ] {
            assert!(is_secret(key, "1"), "{key}");
        }
        for key in ["core.askPass", "user.signingKey", "auth-type", "registry.credential-provider"]
        {
            assert!(!is_secret(key, "x"), "{key}");
        }
        assert!(!is_secret("always-auth", "true"));
        for text in [
            "!echo password=abc",
            "curl -H 'Authorization: token a1'",
            "x --token abc",
            "curl -H \"Authorization: Bearer abc\"",
            r#"curl -d "{\"password\": \"abc\"}""#,
            "!curl -s -u me:abc h.test",
            "curl --user=me:abc h.test",
            "sshpass -p abc ssh",
            "sshpass -p'abc' ssh",
            r"!f() { printf 'username=%s\npassword=%s\n' $USER abc; }; f",
            "Server=db;Uid=me;Pwd=abc;",
            "ghp_0123456789abcdefghij",
        ] {
            assert!(spells_secret(text), "{text}");
        }
        for text in [
            "!echo \"password=$T\"",
            "sort --key=2",
            "cargo:token",
            "!gh auth token",
            "a basic log",
            "libsecret",
            "sed 's/^password=.*/password=REDACTED/'",
            r"sed -e '/^token:/d' -e 's/\(secret = \).*/\1/' -e 's/password=[^ ]*/password=***/'",
            "!git grep -n 'password=' -- .",
            "!git grep -n password= -- .",
            "!gh auth token 2>/dev/null",
            "!curl -u me:$PW h.test; git push -u origin a:b",
            "sshpass -e ssh -p 22",
            r#"!printf 'password=%s\n' "$(pass show git)""#,
            r#"!f() { printf 'password=%s\n' "$T"; }; f"#,
        ] {
            assert!(!spells_secret(text), "{text}");
        }
    }
}
