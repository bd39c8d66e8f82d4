//! Writes the files through which a command's clients trust the run's certificate authority, beside
//! those that they trusted before. They hold only certificates.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use sandbox_fs::Permissions;
use sha1::{Digest, Sha1};

use super::{TemporaryDirectory, max_file_size};
use crate::Error;
use crate::resolve::files;
use crate::resolve::interception::{BUNDLE, Interception, JAVA_STORE, MAX_BUNDLE_SIZE};

const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE-----";
const END: &[u8] = b"-----END CERTIFICATE-----";
/// Fresh memory costs a start more than a few system calls do.
const BUFFER_SIZE: usize = 32 * 1024;

pub(super) fn create(interception: &Interception) -> Result<TemporaryDirectory, Error> {
    let directory = TemporaryDirectory::create(&interception.directory)?;
    write(interception, &directory)
        .map_err(|error| Error::setup("write the certificates that the command trusts", error))?;
    Ok(directory)
}

fn write(interception: &Interception, directory: &TemporaryDirectory) -> io::Result<()> {
    // A client would have failed on a file that cannot be read, with no sandbox too.
    let files = interception.authorities.iter().map(|it| files::read(it, MAX_BUNDLE_SIZE));
    let files: Vec<_> = files.filter_map(Result::ok).collect();
    let own = BASE64_STANDARD.encode(interception.proxy.certificate());
    let own = own.as_bytes().chunks(64).flat_map(|line| [b"\n", line]).chain([&b"\n"[..]]);
    let own = own.collect::<Vec<_>>().concat();
    // The run's own comes first, since Node stops at a certificate that it cannot parse.
    let bodies: Vec<_> =
        [&own[..]].into_iter().chain(files.iter().flat_map(|it| bodies(it))).collect();
    let size: usize = bodies.iter().map(|body| BEGIN.len() + body.len() + END.len() + 1).sum();
    if size as u64 > max_file_size() {
        return Err(io::Error::other("they are larger than `ulimit -f` allows"));
    }
    let create = |name| {
        let file = directory.handle().create_file(name, Permissions::Exact(0o644));
        file.map(|file| BufWriter::with_capacity(BUFFER_SIZE, file))
    };
    let mut bundle = create(BUNDLE)?;
    bodies
        .iter()
        .flat_map(|body| [BEGIN, body, END, b"\n"])
        .try_for_each(|it| bundle.write_all(it))?;
    bundle.into_inner()?;
    write_java_store(create(JAVA_STORE)?, &bodies, interception.proxy.certificate())?;
    // Root's command may run as the workspace's owner.
    directory.handle().set_mode(0o755).and_then(|()| directory.make_reachable())
}

/// Returns the Base64 of each certificate in a PEM file, which may hold private keys too.
fn bodies(pem: &[u8]) -> impl Iterator<Item = &[u8]> {
    memmem::find_iter(pem, BEGIN).filter_map(|start| {
        let rest = &pem[start + BEGIN.len()..];
        let (body, rest) = rest.split_at(memchr::memchr(b'-', rest)?);
        rest.starts_with(END).then_some(body)
    })
}

/// Writes a JKS key store, which every Java reads, with its usual password. The number of entries comes
/// first, so `spare` stands in for a certificate that does not decode.
fn write_java_store(mut file: impl Write, bodies: &[&[u8]], spare: &[u8]) -> io::Result<()> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
    const CREATION_TIME: [u8; 8] = [0; 8];
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut digest = Sha1::new_with_prefix(password).chain_update("Mighty Aphrodite");
    let mut put = |fields: &[&[u8]]| {
        let bytes = fields.concat();
        digest.update(&bytes);
        file.write_all(&bytes)
    };
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    put(&[&MAGIC_AND_VERSION, &(bodies.len() as u32).to_be_bytes()])?;
    for (index, body) in bodies.iter().enumerate() {
        let (alias, der) = (text(&index.to_string()), decode(body).unwrap_or_else(|| spare.into()));
        let length = (der.len() as u32).to_be_bytes();
        put(&[&TRUSTED_CERTIFICATE, &alias, &CREATION_TIME, &text("X.509"), &length, &der])?;
    }
    file.write_all(&digest.finalize()).and_then(|()| file.flush())
}

fn decode(body: &[u8]) -> Option<Vec<u8>> {
    let (mut joined, mut start) = (Vec::with_capacity(body.len()), 0);
    for end in memchr::memchr_iter(b'\n', body).chain([body.len()]) {
        joined.extend_from_slice(body[start..end].trim_ascii());
        start = end;
    }
    BASE64_STANDARD.decode(joined).ok()
}
