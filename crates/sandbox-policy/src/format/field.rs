//! The serde readers and writers for each kind of field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::DeserializeSeed;
use serde::{Deserializer, Serialize, Serializer};

use super::read::{List, Map, Optional, Scalar, Table, Text, Verbatim};
use crate::paths::glob::Expansion;
use crate::text::{quoted, unknown};
use crate::{Changes, Error, Limit, Limits, Mount, Secret, Toleration, check, kubernetes, secret};

/// This prefix marks the serialised form of text that is not UTF-8. No real path or environment
/// variable contains a NUL, so two values never share a form, and their policies hash differently.
const NOT_UTF8: char = '\0';

pub(crate) fn escape_non_utf8(text: &OsStr) -> Cow<'_, str> {
    match text.to_str() {
        Some(text) => text.into(),
        None => format!("{NOT_UTF8}{}", text.as_encoded_bytes().escape_ascii()).into(),
    }
}

fn check_utf8(text: &str) -> Result<(), Error> {
    if text.starts_with(NOT_UTF8) {
        return Err(Error::new("a policy file can hold only UTF-8 text without NUL"));
    }
    Ok(())
}

/// Defines functions for `deserialize_with`, each from its reader.
macro_rules! readers {
    ($($name:ident -> $value:ty = $reader:expr;)+) => {$(
        pub(crate) fn $name<'de, D: Deserializer<'de>>(source: D) -> Result<$value, D::Error> {
            $reader.deserialize(source)
        }
    )+};
}

readers! {
    version -> Option<u32> = Optional(Scalar(parse_version));
    name -> Option<String> = Optional(Text(parse_name));
    stage -> Option<String> = Optional(Verbatim(parse_stage));
    backend -> Option<String> = Optional(Text(parse_backend));
    optional_bool -> Option<bool> = Optional(Scalar(parse_bool));
    required_bool -> bool = Scalar(parse_bool);
    port -> Option<u16> = Optional(Scalar(parse_port));
    ports -> Vec<u16> = List(Scalar(parse_port));
    pins -> BTreeMap<String, IpAddr> = Map(parse_pinned_name, Text(parse_address));
    mounts -> Vec<Mount> = List(Table(Mount::check_shape, PhantomData::<Mount>));
    secrets -> BTreeMap<String, Secret> =
        Map(secret::check_name, Table(Secret::check, PhantomData::<Secret>));
    headers -> Vec<String> = List(Text(secret::check_header));
    names -> Vec<String> = List(Text(parse_name));
    mach_services -> Vec<String> = List(Text(parse_mach_service));
    commands -> Vec<String> = List(Text(parse_command));
    runtime -> Option<String> = Optional(Text(check::runtime));
    namespace -> Option<String> = Optional(Text(kubernetes::namespace));
    pool -> Option<String> = Optional(Verbatim(kubernetes::pool));
    pods -> Option<u32> = Optional(Scalar(kubernetes::pods));
    object_names -> Vec<String> = List(Text(kubernetes::object_name));
    label_value -> Option<String> = Optional(Verbatim(kubernetes::label_value));
    labels -> BTreeMap<String, String> =
        Map(kubernetes::label_key, Verbatim(kubernetes::label_value));
    tolerations -> Vec<Toleration> = List(Table(Toleration::check, PhantomData::<Toleration>));
}

pub(crate) fn parsed_list<'de, D, T>(source: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    List(Text(T::from_str)).deserialize(source)
}

pub(crate) fn parse_version(text: &str) -> Result<u32, Error> {
    match text.trim() {
        "1" => Ok(1),
        _ => Err(Error::new(format!(
            "this release reads version 1, not {}; write 1 or upgrade the sandbox",
            quoted(text)
        ))),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, Error> {
    let port = text.trim().parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| Error::new(format!("{} is not a port from 1 to 65535", quoted(text))))
}

fn parse_name(text: &str) -> Result<String, Error> {
    check::name(text).map(|()| text.to_owned())
}

fn parse_mach_service(text: &str) -> Result<String, Error> {
    check::mach_service(text).map(|()| text.to_owned())
}

fn parse_command(text: &str) -> Result<String, Error> {
    crate::layers::remote::split_words(text).map(|_| text.to_owned())
}

fn parse_stage(text: &str) -> Result<String, Error> {
    check::stage_name(text).map(|()| text.to_owned())
}

fn parse_backend(text: &str) -> Result<String, Error> {
    crate::backend::parse_backend(text).map(|_| text.to_owned())
}

fn parse_bool(text: &str) -> Result<bool, Error> {
    let word = text.trim().to_ascii_lowercase();
    word.parse().map_err(|_| Error::new(unknown("value", text, &["true", "false"])))
}

fn parse_pinned_name(text: &str) -> Result<String, Error> {
    check::pinned_name(text).map(|_| text.to_owned())
}

fn parse_address(text: &str) -> Result<IpAddr, Error> {
    text.trim().parse().map_err(|_| Error::new(format!("{} is not an IP address", quoted(text))))
}

fn parse_variable_name(text: &str) -> Result<OsString, Error> {
    check_utf8(text)?;
    // In `remove`, a name with a stray space would quietly remove nothing.
    let name = text.trim();
    check::variable_name(name).map(|()| name.into())
}

fn parse_variable_value(text: &str) -> Result<OsString, Error> {
    check_utf8(text)?;
    check::variable_value(text).map(|()| text.into())
}

/// Parses a path from a policy file. Syntax that a shell would have expanded is an error, because
/// in a deny rule it would silently protect nothing.
pub(crate) fn parse_policy_path(text: &str) -> Result<PathBuf, Error> {
    check_utf8(text)?;
    check::path(text)?;
    let problem = if text.starts_with('$') {
        "starts with a variable, which is not expanded; write ~ for the home, or ./ before a \
         name that starts with $"
    } else if text.trim() != text {
        "starts or ends with a space; drop it, or write ./ before or / after such a name"
    } else {
        return Ok(text.into());
    };
    Err(Error::new(format!("the path {} {problem}", quoted(text))))
}

fn parse_literal_path(text: &str) -> Result<PathBuf, Error> {
    if text.contains('*') {
        return Err(Error::new(format!(
            "{} is a glob, which only deny, deny_write and mask take; name the directory itself",
            quoted(text)
        )));
    }
    parse_policy_path(text)
}

/// Reads a list of paths and globs. It stops at the first that takes the list past its limit.
struct Patterns;

impl<'de> DeserializeSeed<'de> for Patterns {
    type Value = Vec<PathBuf>;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Self::Value, D::Error> {
        let expansion = &Expansion::default();
        let parse = |text: &str| {
            let pattern = parse_policy_path(text)?;
            check::pattern(&pattern, expansion).map(|()| pattern)
        };
        List(Text(parse)).deserialize(source)
    }
}

/// Defines modules for serde's `with` attribute, each from a reader and a writer.
macro_rules! fields {
    ($($name:ident: $value:ty = $reader:expr, $writer:expr;)+) => {$(
        pub(crate) mod $name {
            use super::*;

            type Value = $value;

            readers!(deserialize -> Value = $reader;);

            pub(crate) fn serialize<S: Serializer>(value: &Value, to: S) -> Result<S::Ok, S::Error> {
                $writer(value).serialize(to)
            }
        }
    )+};
}

fields! {
    path: PathBuf = Text(parse_literal_path), serialize_text;
    optional_path: Option<PathBuf> = Optional(Text(parse_literal_path)),
        |path: &Value| path.as_ref().map(serialize_text);
    paths: Vec<PathBuf> = List(Text(parse_literal_path)), serialize_list;
    patterns: Vec<PathBuf> = Patterns, serialize_list;
    variable_names: Vec<OsString> = List(Text(parse_variable_name)), serialize_list;
    variables: BTreeMap<OsString, OsString> =
        Map(parse_variable_name, Verbatim(parse_variable_value)),
        serialize_variables;
    timeout: Option<Limit<std::time::Duration>> = Optional(Scalar(Limits::parse_timeout)),
        |limit| serialize_limit(limit, crate::limit::format_duration);
    memory: Option<Limit<u64>> = Optional(Scalar(Limits::parse_memory)),
        |limit| serialize_limit(limit, crate::limit::format_size);
    max_output: Option<Limit<u64>> = Optional(Scalar(Limits::parse_max_output)),
        |limit| serialize_limit(limit, crate::limit::format_size);
    max_size: Option<Limit<u64>> = Optional(Scalar(Changes::parse_max_size)),
        |limit| serialize_limit(limit, crate::limit::format_size);
    cpus: Option<Limit<f64>> = Optional(Scalar(Limits::parse_cpus)),
        |limit| serialize_limit(limit, |cpus| cpus);
    pids: Option<Limit<u32>> = Optional(Scalar(Limits::parse_pids)),
        |limit| serialize_limit(limit, |pids| pids);
}

fn serialize_text(text: &impl AsRef<OsStr>) -> String {
    escape_non_utf8(text.as_ref()).into_owned()
}

fn serialize_list(texts: &[impl AsRef<OsStr>]) -> Vec<String> {
    texts.iter().map(serialize_text).collect()
}

fn serialize_variables(set: &BTreeMap<OsString, OsString>) -> BTreeMap<Cow<'_, str>, Cow<'_, str>> {
    set.iter().map(|(name, value)| (escape_non_utf8(name), escape_non_utf8(value))).collect()
}

#[derive(Serialize)]
#[serde(untagged)]
enum SerializedLimit<T> {
    Bound(T),
    Word(&'static str),
}

fn serialize_limit<T: Copy + Default + PartialEq, W>(
    limit: &Option<Limit<T>>,
    write: impl Fn(T) -> W,
) -> Option<SerializedLimit<W>> {
    limit.map(|limit| {
        limit.get().map(write).map_or(SerializedLimit::Word("none"), SerializedLimit::Bound)
    })
}
