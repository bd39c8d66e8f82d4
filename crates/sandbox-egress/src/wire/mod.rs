//! Parsers for bytes that a confined program chose. They are pure, and use nothing else of this crate, so
//! that the fuzz targets can include them as they are.

pub(crate) mod dns;
mod reader;
pub(crate) mod socks;
pub(crate) mod tls;

pub(crate) use reader::ParseError;
