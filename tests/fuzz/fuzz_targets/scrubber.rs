#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/intercept/scrubber.rs"]
mod scrubber;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/intercept/websocket.rs"]
mod websocket;

use scrubber::{Needle, Scrubber};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

mod socket {
    pub(crate) type Stream = tokio::io::DuplexStream;
}

const VALUE: &[u8] = b"key/+0123456789abcdef";
const PLACEHOLDER: &[u8] = b"PLACEHOLDERPLACEHOLDE";

fn holds_value(bytes: &[u8]) -> bool {
    bytes.windows(VALUE.len()).any(|it| it == VALUE)
}

/// Returns the frames that the client gets for these of the server's.
async fn relayed(frames: &[u8], scrubber: Scrubber) -> Vec<u8> {
    let ((mut client, near), (mut server, far)) = (duplex(1 << 20), duplex(1 << 20));
    server.write_all(frames).await.and(server.shutdown().await).unwrap();
    client.shutdown().await.unwrap();
    drop(websocket::relay(near, far, Some(scrubber)).await);
    let mut received = Vec::new();
    client.read_to_end(&mut received).await.unwrap();
    received
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let scrubber = Scrubber::new(Needle::spellings(VALUE, PLACEHOLDER));

    // As a body, in which a NUL ends a chunk, and the stream pauses after a chunk of even length.
    let (mut body, mut passed) = (scrubber.clone(), Vec::new());
    for chunk in bytes.split(|byte| *byte == 0) {
        passed.extend(body.push(chunk));
        passed.extend(if chunk.len() % 2 == 0 { body.release() } else { Vec::new() });
    }
    passed.extend(body.finish());
    assert_eq!(passed.len(), bytes.iter().filter(|byte| **byte != 0).count());
    assert!(!holds_value(&passed));

    // As a WebSocket's frames.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let received = runtime.block_on(relayed(bytes, scrubber));
    let (mut rest, mut message) = (&received[..], Vec::new());
    while let [first, second, after @ ..] = rest {
        let width = [2, 8].get(usize::from(second.wrapping_sub(126))).copied().unwrap_or(0);
        let long = after[..width].iter().fold(0, |all, byte| all << 8 | usize::from(*byte));
        let payload;
        (payload, rest) = after[width..].split_at(if width == 0 { (*second).into() } else { long });
        let is_control = first & 8 != 0;
        message.extend(payload.iter().filter(|_| !is_control));
        assert!(!holds_value(payload) && !holds_value(&message));
        message.retain(|_| is_control || first & 0x80 == 0);
    }
});
