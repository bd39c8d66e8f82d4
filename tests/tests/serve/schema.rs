//! Generates `docs/protocol.schema.json`, and checks it and `docs/protocol.md` for drift.

use std::fs;

use sandbox_kit::session::SessionInfo;
use sandbox_kit::{HostAnswer, PathAnswer, Plan, Report};
use sandbox_protocol::messages::{Call, Event};
use sandbox_tests::Fixture;
use schemars::generate::SchemaSettings;
use serde_json::Value;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

fn generate() -> String {
    let mut generator = SchemaSettings::default().for_serialize().into_generator();
    generator.subschema_for::<Report>();
    generator.subschema_for::<Plan>();
    generator.subschema_for::<PathAnswer>();
    generator.subschema_for::<HostAnswer>();
    generator.subschema_for::<SessionInfo>();
    let mut policy: Value = sandbox_kit::policy::json_schema().parse().unwrap();
    policy.as_object_mut().unwrap().remove("$schema");

    let mut schema: Value = sandbox_protocol::json_schema().parse().unwrap();
    let definitions = schema["$defs"].as_object_mut().unwrap();
    for (name, definition) in
        generator.take_definitions(true).into_iter().chain([("Policy".into(), policy)])
    {
        assert!(
            definitions.insert(name.clone(), definition).is_none(),
            "two types are named {name}"
        );
    }
    let fixture = Fixture::auto();
    let flags = fixture.runner(&["schema", "--flags"]).into_command().output().unwrap();
    schema["x-flags"] = serde_json::from_slice(&flags.stdout).unwrap();
    schema.sort_all_objects();
    format!("{schema:#}\n")
}

#[test]
fn the_committed_schema_is_current_and_whole() {
    let (text, path) = (generate(), format!("{DOCS}/protocol.schema.json"));
    if std::env::var_os("SANDBOX_TEST_UPDATE").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == text, "run this test with SANDBOX_TEST_UPDATE=1");

    let schema: Value = text.parse().unwrap();
    for name in text.split("\"#/$defs/").skip(1).filter_map(|it| it.split('"').next()) {
        assert!(schema["$defs"][name].is_object(), "{name} is not defined");
    }
}

#[test]
fn the_manual_has_each_method() {
    let manual = fs::read_to_string(format!("{DOCS}/protocol.md")).unwrap();
    for method in Call::METHODS.iter().chain(Event::METHODS) {
        assert!(manual.contains(&format!("| `{method}` |")), "{method} has no row");
    }
}
