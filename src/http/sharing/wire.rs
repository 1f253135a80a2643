//! Serde for the types of the `http` crate.

pub(super) mod status {
    use http::StatusCode;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(status: &StatusCode, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u16(status.as_u16())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StatusCode, D::Error> {
        StatusCode::from_u16(u16::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

pub(super) mod headers {
    use bytes::Bytes;
    use http::{HeaderMap, HeaderName, HeaderValue};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
        let lines = headers.iter().map(|(name, value)| (name.as_str(), Bytes::copy_from_slice(value.as_bytes())));
        lines.collect::<Vec<_>>().serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderMap, D::Error> {
        let parse = |lines: Vec<(String, Bytes)>| {
            let mut headers = HeaderMap::new();
            for (name, value) in lines {
                headers.try_append(HeaderName::try_from(name)?, HeaderValue::from_maybe_shared(value)?)?;
            }
            Ok::<_, http::Error>(headers)
        };
        parse(Vec::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
