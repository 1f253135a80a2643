//! `Cache-Control`.

#[path = "../../src/http/directives.rs"]
mod directives;
#[path = "../../src/http/fields.rs"]
mod fields;

use std::time::Duration;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue};

use self::directives::Directives;

/// Each line of `data` is a line of the field.
pub fn cache_control(data: &[u8]) {
    let found = parse(data);
    let times = [found.max_age, found.s_maxage, found.min_fresh, found.stale_while_revalidate, found.stale_if_error];
    assert!(times.into_iter().flatten().all(|time| time <= Duration::from_secs(1 << 31)));

    let means_the_same = |other: &[u8]| assert_eq!(format!("{found:?}"), format!("{:?}", parse(other)));
    means_the_same(&data.to_ascii_uppercase());
    means_the_same(&lines(data).rev().collect::<Vec<_>>().join(&b'\n'));
    if !data.contains(&b'"') {
        means_the_same(&lines(data).collect::<Vec<_>>().join(&b" ,\t"[..]));
    }

    // No text hides a restriction that comes before it, or on a line of its own.
    let restriction = &b"no-store, private, max-age=1"[..];
    let first_line = lines(data).next().unwrap_or_default();
    for text in [[restriction, b",", first_line].concat(), [data, b"\n", restriction].concat()] {
        let found = parse(&text);
        assert!(found.no_store && found.private);
        assert!(found.max_age.is_some_and(|age| age <= Duration::from_secs(1)));
    }

    // Nor does quoted text pass for a directive.
    let escape = |&byte: &u8| b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let quoted = b"note=\"".iter().copied().chain(first_line.iter().flat_map(escape)).chain(*b"\"");
    assert_eq!(format!("{:?}", parse(&quoted.collect::<Vec<_>>())), format!("{:?}", Directives::default()));
}

/// The lines that HTTP allows.
fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| HeaderValue::from_bytes(line).is_ok())
}

fn parse(text: &[u8]) -> Directives {
    let fields = lines(text).map(|line| (CACHE_CONTROL, HeaderValue::from_bytes(line).unwrap()));
    Directives::of(&HeaderMap::from_iter(fields))
}
