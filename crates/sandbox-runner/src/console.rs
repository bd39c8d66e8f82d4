//! Prints the runner's own messages and results. Unlike `println!`, nothing here panics on a closed
//! stream.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use sandbox_kit::policy::printable;
use sandbox_kit::{Error, ErrorKind};

/// Prints one message on standard error, without waiting for a reader that has stalled.
pub fn message(message: impl Display) {
    // The terminal may be in raw mode, where a newline does not return the cursor.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    crate::stderr_queue::write(format!("sandbox-runner: {message}{end}").into_bytes());
}

/// Prints a result on standard output, and returns the exit status.
pub fn print(text: impl Display) -> Result<i32, Error> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_print(error)),
        _ => Ok(0),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<i32, Error> {
    print(to_json(value).map_err(cannot_print)?)
}

/// Returns indented JSON that is safe to show. serde_json escapes only ASCII's control characters, but a
/// command chooses file names, and a terminal may obey the others too.
pub fn to_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        if character < '\x7f' || printable(character.to_string()).starts_with(character) {
            text.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                text += &format!("\\u{unit:04x}");
            }
        }
    }
    Ok(text)
}

pub fn cannot_print(cause: impl Display) -> Error {
    Error::new(ErrorKind::Setup, format!("cannot write to standard output: {cause}"))
}
