//! The guards beneath the adapter.

use std::time::Duration;

use tonic::Code;
use tower_levee::grpc::GrpcErrors;
use tower_levee::{CircuitBreakerLayer, OriginRateLimitLayer};

use crate::server::*;

fn breaker() -> CircuitBreakerLayer<GrpcErrors> {
    CircuitBreakerLayer::new().consecutive_failures(3).open_for(TTL).classify(GrpcErrors)
}

#[tokio::test]
async fn the_breaker_reads_the_status_from_headers_and_trailers() {
    for script in ["status 14 in the headers", "status 13 in the trailers", "no status"] {
        let (shop, client) = serve!(Answers::new().layer(), breaker());
        client.code("cached").await;
        for _ in 0..3 {
            client.code(script).await;
        }
        let refusal = client.call(UNLISTED, query(""), &[]).await.unwrap_err();
        assert_eq!((refusal.code(), shop.calls()), (Code::Unavailable, 4), "{script}");
        assert!(refusal.metadata().contains_key("grpc-retry-pushback-ms"));
        assert_eq!(client.code("cached").await, Code::Ok);
    }
}

#[tokio::test]
async fn a_success_in_the_trailers_ends_a_run_of_failures() {
    let (shop, client) = serve!(breaker());
    for script in ["origin error", "origin error", "trailers"].repeat(3) {
        client.code(script).await;
    }
    assert_eq!(shop.calls(), 9);
}

#[tokio::test]
async fn a_clients_mistakes_do_not_trip_the_breaker() {
    let (_, client) = serve!(Answers::new().layer(), breaker());
    for _ in 0..5 {
        assert_eq!(client.call(GET, vec![0xff], &[]).await.unwrap_err().code(), Code::Internal);
    }
    for _ in 0..5 {
        assert_eq!(client.code("absent").await, Code::NotFound);
    }
    assert_eq!(client.code("").await, Code::Ok);
}

#[tokio::test]
async fn connections_share_one_limiter_whose_refusal_is_resource_exhausted() {
    let limiter = OriginRateLimitLayer::per_second(1).burst(5).max_wait(Duration::ZERO);
    let (shop, client) = serve!(Answers::new().layer(), limiter);
    let started = std::time::Instant::now();
    let results = futures::future::join_all((0..20).map(|_| client.call(UNLISTED, query(""), &[]))).await;
    let refused =
        results.iter().filter(|result| result.as_ref().is_err_and(|status| status.code() == Code::ResourceExhausted));
    assert!((5..=5 + started.elapsed().as_secs()).contains(&shop.calls()));
    assert_eq!(refused.count() as u64, 20 - shop.calls());
}

#[tokio::test]
async fn a_hung_method_is_deadline_exceeded() {
    let (shop, client) =
        serve!(CircuitBreakerLayer::new().call_timeout(Duration::from_millis(20)).classify(GrpcErrors));
    shop.open.send_replace(false);
    assert_eq!(client.code("").await, Code::DeadlineExceeded);
}
