#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/sys/linux/mountinfo.rs"]
mod mountinfo;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(mountinfo::parse(bytes).count() <= bytes.split(|byte| *byte == b'\n').count());

    // A command chooses the names of mount points, and the kernel escapes them like this.
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let name: Vec<_> = bytes.iter().flat_map(escape).collect();
    let line = [b"7 1 0:5 /", &*name, b" /", &name, b" rw shared:1 - tmpfs none rw\n"].concat();
    let [mount] = &mountinfo::parse(&line).collect::<Vec<_>>()[..] else { panic!("not one mount") };
    for path in [&mount.root, &mount.mount_point] {
        assert_eq!(&path.as_os_str().as_encoded_bytes()[1..], bytes);
    }
    assert_eq!((mount.id, mount.filesystem_type), (7, &b"tmpfs"[..]));
});
