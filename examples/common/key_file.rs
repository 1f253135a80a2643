//! Reads a key file: UTF-8 text with one key per line, plain or gzipped.
//!
//! Blank lines, a byte-order mark, CRLF and spaces around a key make no difference.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::str::{self, FromStr};
use std::{iter, mem};

use anyhow::{Context, Result, anyhow, ensure};
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: char = '\u{feff}';
/// Keeps a file that is not a key file from being read into memory as one line.
const LONGEST_LINE: usize = 64 * 1024;

/// The keys of the file at `path`, parsed as `K` and read as they are asked for.
///
/// The first error is the last item. Print it with `{:#}` to get the file, the line and the cause.
pub fn read_keys<K>(path: &Path) -> Result<impl Iterator<Item = Result<K>> + Send + use<K>>
where
    K: FromStr<Err: Display>,
{
    let name = path.display().to_string();
    let mut text = open(path).with_context(|| format!("cannot read {name}"))?;
    let (mut line, mut number, mut failed) = (Vec::new(), 0_u64, false);
    let lines = iter::from_fn(move || {
        if mem::replace(&mut failed, true) {
            return None;
        }
        line.clear();
        number += 1;
        let key = match text.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(_) => parse(&line),
            Err(error) => Err(anyhow!(error).context("the file is damaged or cut short")),
        };
        failed = key.is_err();
        Some(key.with_context(|| format!("{name}, line {number}")))
    });
    Ok(lines.filter_map(Result::transpose))
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    let mut file = BufReader::new(File::open(path)?);
    let gzipped = file.fill_buf()?.starts_with(&GZIP_MAGIC);
    Ok(if gzipped { Box::new(BufReader::new(MultiGzDecoder::new(file))) } else { Box::new(file) })
}

/// `None` for a blank line.
fn parse<K: FromStr<Err: Display>>(line: &[u8]) -> Result<Option<K>> {
    ensure!(
        line.len() <= LONGEST_LINE,
        "longer than {LONGEST_LINE} bytes; expected one key per line, ended by LF or CRLF"
    );
    let line = str::from_utf8(line).map_err(|_| anyhow!("not UTF-8 text; save the file as UTF-8"))?;
    let key = line.trim_start_matches(BYTE_ORDER_MARK).trim();
    ensure!(!key.contains('\r'), "a line ends in a bare CR; save the file with LF or CRLF line ends");
    ensure!(!key.contains('\0'), "a NUL byte, as in UTF-16 or a binary file; save the file as UTF-8 text");
    if key.is_empty() {
        return Ok(None);
    }
    key.parse().map(Some).map_err(|cause| anyhow!("{key:?} is not a valid key: {cause}"))
}
