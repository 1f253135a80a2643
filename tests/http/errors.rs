//! What a client sees of an error.

use std::io;

use tower_levee::Error;

use crate::site::*;

#[tokio::test]
async fn a_question_mark_in_a_handler_gives_a_status_and_hides_the_cause() {
    let (app, _) = app(cache(), async |call, _| {
        Err::<(), _>(if call == 1 { Error::not_found() } else { Error::new(io::Error::other("password=hunter2")) })
    });
    let site = Site::serve(app.clone()).await;
    assert_eq!(site.get("/").await.status, 404);
    let failure = site.get("/").await;
    assert_eq!(failure.status, 500);
    assert!(!format!("{failure:?}").contains("hunter2"));

    let response = Site::InProcess(app).open("GET /", &[]).await;
    assert!(response.extensions().get::<Error>().unwrap().downcast_ref::<io::Error>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_is_a_500_and_one_that_hangs_a_504() {
    let (app, _) = app(cache().public(), async |call, _| match call {
        1 => panic!("password=hunter2"),
        2 => std::future::pending().await,
        _ => "page",
    });
    let site = Site::InProcess(app);
    let panicked = site.get("/").await;
    assert_eq!((panicked.status.as_u16(), &*panicked.body), (500, "Internal Server Error"));
    assert_eq!(site.get("/").await.status, 504);
    assert_eq!(site.get("/").await.body, "page");
}
