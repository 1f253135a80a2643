//! What the switch changes. `scripts/http-cache-tests` goes much further.

use crate::site::*;

const FOR_A_MINUTE: Fields = &[("cache-control", "max-age=60")];

#[tokio::test]
async fn any_stated_or_guessed_lifetime_is_enough_but_a_cookie_is_never_shared() {
    let cases: [(Fields, &str); 7] = [
        (FOR_A_MINUTE, "1 1"),
        (&[("expires", "Fri, 01 Jan 2100 00:00:00 GMT")], "1 1"),
        (&[("last-modified", "Wed, 01 Jan 2020 00:00:00 GMT")], "1 1"),
        (&[], "1 2"),
        (&[("expires", "0")], "1 2"),
        (&[("cache-control", "max-age=60"), ("date", "Wed, 01 Jan 2020 00:00:00 GMT")], "1 2"),
        (&[("cache-control", "public, max-age=60"), ("set-cookie", "a=b")], "1 2"),
    ];
    for (fields, bodies) in cases {
        assert_eq!(Site::serve(counting(cache().rfc_9111(), fields)).await.twice().await, bodies, "{fields:?}");
    }
}

#[tokio::test]
async fn authorization_shares_only_what_is_explicitly_shareable() {
    const SIGNED_IN: (&str, Fields) = ("/", &[("authorization", "a")]);
    let requests = [SIGNED_IN, ("/", &[]), SIGNED_IN, ("/", &[("cookie", "a=b")])];
    for (fields, bodies) in [(FOR_A_MINUTE, "1 2 3 2"), (&[("cache-control", "s-maxage=60")], "1 1 1 1")] {
        assert_eq!(Site::serve(counting(cache().rfc_9111(), fields)).await.bodies(&requests).await, bodies);
        assert_eq!(Site::serve(counting(cache().rfc_9111().public(), fields)).await.bodies(&requests).await, bodies);
    }
}

#[tokio::test(start_paused = true)]
async fn a_requests_directives_are_obeyed_only_with_the_switch() {
    for (directive, body) in
        [("no-cache", "2"), ("no-store", "2"), ("max-age=5", "2"), ("min-fresh=55", "2"), ("only-if-cached", "1")]
    {
        for (cache, body) in [(cache().rfc_9111(), body), (cache().public(), "1")] {
            let site = Site::InProcess(counting(cache, FOR_A_MINUTE));
            site.get("/").await;
            pass(10.0).await;
            assert_eq!(site.send("GET /", &[("cache-control", directive)]).await.body, body, "{directive}");
        }
    }
    let site = Site::InProcess(counting(cache().rfc_9111(), FOR_A_MINUTE));
    assert_eq!(site.send("GET /", &[("cache-control", "only-if-cached")]).await.status, 504);
}
