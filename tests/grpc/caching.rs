//! What is stored, and under which key.

use std::time::Duration;

use futures::future::join_all;
use prost::Message;
use tonic::Code;
use tower_levee::grpc::{GrpcCacheLayer, GrpcKey};
use tower_levee::{Keyspace, LocalHotCacheLayer};

use crate::server::*;

#[tokio::test]
async fn a_stampede_shares_a_success_and_nothing_else() {
    for (script, calls) in [("", 1), ("trailers", 1), ("status 13 in the trailers", 20), ("absent", 20), ("cookie", 20)]
    {
        let answers = Answers::new();
        let (shop, client) = serve!(answers.layer());
        shop.open.send_replace(false);
        let open_when_all_wait = async {
            while answers.local.stats().merged < 19 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            shop.open.send_replace(true);
        };
        let stampede = async { tokio::join!(join_all((0..20).map(|_| client.code(script))), open_when_all_wait).0 };
        let codes = tokio::time::timeout(Duration::from_secs(30), stampede).await.unwrap();
        assert!(codes.iter().all(|code| *code == codes[0]), "{codes:?}");
        assert_eq!(shop.calls(), calls, "{script}");
    }
}

#[tokio::test]
async fn only_status_0_is_stored() {
    for script in ["status 14 in the headers", "status 13 in the trailers", "no status", "absent", "cookie"] {
        let (shop, client) = serve!(Answers::new().layer());
        let (_, unprotected) = serve!();
        let expected = unprotected.code(script).await;
        assert_eq!([client.code(script).await, client.code(script).await], [expected; 2]);
        assert_eq!(shop.calls(), 2, "{script}");
    }
}

#[tokio::test]
async fn trailers_can_keep_a_response_to_its_caller() {
    let (_, client) = serve!(Answers::new().layer());
    for (script, number) in ["late cookie", "late cookie", "late private", "late private"].into_iter().zip(1..) {
        assert_eq!(client.number(GET, query(script), &[]).await, number);
    }
}

#[tokio::test]
async fn a_hit_replays_the_trailers() {
    let cache = Answers::new().layer();
    let (_, client) = serve!(cache.clone());
    for _ in 0..2 {
        let response = client.call(GET, query("trailers"), &[]).await.unwrap();
        assert_eq!((*response.get_ref(), response.metadata().get("x-cost").unwrap().to_str().unwrap()), (1, "7"));
    }
    assert_eq!((cache.stats().misses, cache.stats().hits), (1, 1));
}

#[tokio::test]
async fn the_key_is_the_method_the_message_and_the_declared_metadata() {
    let (_, client) = serve!(Answers::new().layer().key_metadata("X-Tenant"));
    let calls: [(_, _, &[_], _); 7] = [
        (GET, "a", &[], 1),
        (FIND, "a", &[], 2),
        (GET, "", &[], 3),
        (GET, "a", &[("x-tenant", "78")], 4),
        (GET, "a", &[("x-tenant", "7"), ("x-tenant", "8")], 5),
        (GET, "a", &[("x-tenant", "")], 6),
        (GET, "a", &[("x-trace", "1")], 1),
    ];
    for (method, script, metadata, number) in calls.repeat(2) {
        assert_eq!(client.number(method, query(script), metadata).await, number);
    }
}

#[tokio::test]
async fn unlisted_methods_credentials_and_large_messages_bypass() {
    let (shop, client) = serve!(Answers::new().layer().credential("x-token").max_request_size(1024));
    let large = "x".repeat(100_000);
    let calls: [(_, _, &[_]); 4] = [
        (UNLISTED, "", &[]),
        (GET, "", &[("authorization", "a")]),
        (GET, "", &[("x-token", "a")]),
        (GET, &*large, &[]),
    ];
    for (method, script, metadata) in calls.repeat(2) {
        assert_eq!(client.number(method, query(script), metadata).await, shop.calls());
    }
    assert_eq!(shop.calls(), 8);
}

#[tokio::test]
async fn a_large_response_passes_through() {
    let (_, client) = serve!(Answers::new().layer().max_response_size(6));
    assert_eq!([client.number(GET, query(""), &[]).await, client.number(GET, query(""), &[]).await], [1, 2]);
}

#[tokio::test]
async fn a_credential_in_the_key_gives_each_caller_its_own_entry() {
    let (_, client) = serve!(Answers::new().layer().key_metadata("authorization"));
    for (token, number) in [("a", 1), ("b", 2), ("a", 1), ("b", 2)] {
        assert_eq!(client.number(GET, query(""), &[("authorization", token)]).await, number);
    }
}

/// One map of three entries, in two orders.
fn two_encodings() -> [Vec<u8>; 2] {
    let entry = |name: char| Query { filters: [(name.into(), "1".into())].into(), ..Query::default() }.encode_to_vec();
    ["abc", "cab"].map(|order| order.chars().flat_map(entry).collect())
}

#[tokio::test]
async fn a_typed_key_makes_two_encodings_one_entry() {
    let [one, other] = two_encodings();
    let (_, client) = serve!(Answers::new().layer());
    assert_eq!([client.number(GET, one.clone(), &[]).await, client.number(GET, other.clone(), &[]).await], [1, 2]);

    let keyspace = Keyspace::new("answers");
    let filters = |_: &_, message: &[u8]| Some(Query::decode(message).ok()?.filters);
    let cache = GrpcCacheLayer::with_key(&keyspace, LocalHotCacheLayer::new(&keyspace, TTL), [GET, FIND], filters);
    let (_, client) = serve!(cache.key_metadata("x-tenant"));
    let calls: [(_, _, &[_], _); 4] =
        [(GET, &one, &[], 1), (GET, &other, &[], 1), (FIND, &one, &[], 2), (GET, &one, &[("x-tenant", "7")], 3)];
    for earlier in [0, 3] {
        for (method, message, metadata, number) in calls.repeat(2) {
            assert_eq!(client.number(method, message.clone(), metadata).await, earlier + number);
        }
        keyspace.invalidate(&Query::decode(&*one).unwrap().filters).await.unwrap();
    }
}

#[tokio::test]
async fn the_default_key_can_be_invalidated() {
    let answers = Answers::new();
    let (_, client) = serve!(answers.layer());
    client.number(GET, query("a"), &[]).await;
    answers.keyspace.invalidate(&GrpcKey::new(GET, &query("a"))).await.unwrap();
    assert_eq!(client.number(GET, query("a"), &[]).await, 2);
}

#[tokio::test]
async fn an_error_or_a_panic_is_a_status_that_hides_its_cause() {
    let (_, client) = serve!(Answers::new().layer());
    for (script, code) in [("absent", Code::NotFound), ("origin error", Code::Internal), ("panic", Code::Internal)] {
        let status = client.call(GET, query(script), &[]).await.unwrap_err();
        assert_eq!(status.code(), code);
        assert!(!format!("{status:?}").contains("hunter2"));
    }
}

#[test]
#[should_panic(expected = "methods takes paths such as")]
fn a_method_that_is_no_path_fails_when_the_layer_is_built() {
    let Answers { keyspace, local } = Answers::new();
    GrpcCacheLayer::new(&keyspace, local, ["GetItem"]);
}

#[tokio::test]
async fn a_response_can_name_the_metadata_that_it_varies_on() {
    let (_, client) = serve!(Answers::new().layer());
    for (language, number) in [("en", 1), ("de", 2), ("en", 1), ("de", 2)] {
        assert_eq!(client.number(GET, query("vary"), &[("x-language", language)]).await, number);
    }
}
