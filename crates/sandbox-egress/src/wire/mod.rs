//! Parsers for bytes that a confined program controls. They do no I/O and use nothing else in this
//! crate, so that the fuzz targets can include them by path.

pub(crate) mod dns;
mod reader;
pub(crate) mod socks;
pub(crate) mod tls;

pub(crate) use reader::ParseError;
