//! SHA-256 in hex, as checksum files and hub hashes spell it.

use std::fmt::Write;

use aws_lc_rs::digest::{SHA256, digest};

pub fn sha256_hex(data: &[u8]) -> String {
    digest(&SHA256, data).as_ref().iter().fold(String::new(), |mut hex, byte| {
        write!(hex, "{byte:02x}").expect("a String takes any write");
        hex
    })
}
