//! The shared filter, on fakeredis, which speaks `BF.*`. `LEVEE_TEST_PYTHON` names a Python that has it.

use std::process::{Child, Command};

use redis::FromRedisValue;
use tower::{Layer, ServiceExt};
use tower_levee::Keyspace;
use tower_levee::bloom_guard::BloomGuardLayer;
use tower_levee::testing::burst;

use crate::support::*;

const MARK: &str = "BF.MADD ids levee:complete:1 levee:complete:2 levee:complete:3";

struct Fake(Child, String);

impl Fake {
    async fn start() -> Self {
        let (python, port) = (std::env::var("LEVEE_TEST_PYTHON").unwrap_or("python3".into()), Server::free_port());
        let serve = format!("import fakeredis; fakeredis.TcpFakeServer(('127.0.0.1', {port})).serve_forever()");
        let mut fake =
            Self(Command::new(python).args(["-c", &serve]).spawn().unwrap(), format!("redis://127.0.0.1:{port}"));
        until(async || {
            assert!(
                fake.0.try_wait().unwrap().is_none(),
                "these tests need fakeredis[bf,lua]; scripts/test installs it"
            );
            // That the port accepts a connection does not show that the server is there.
            redis::cmd("PING").exec(&mut redis::Client::open(&*fake.1).unwrap()).is_ok()
        })
        .await;
        fake
    }

    fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let mut connection = redis::Client::open(&*self.1).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection).unwrap()
    }

    /// Keys 1 to 100, unmarked.
    fn fill(&self) {
        self.run::<()>("BF.RESERVE ids 0.00001 1000");
        self.run::<()>(&(1..=100).fold("BF.MADD ids".to_owned(), |command, key| format!("{command} {key}")));
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn guard(url: &str) -> (Keyspace<u64, String>, BloomGuardLayer<u64, String>) {
    let items = Keyspace::new("items");
    let guard = BloomGuardLayer::shared(&items, &store(url.to_owned()), "ids", u64::to_string).verify_per_second(0);
    (items, guard)
}

async fn passes(guard: &BloomGuardLayer<u64, String>, key: u64) -> bool {
    guard.layer(db()).oneshot(key).await.is_ok()
}

#[tokio::test]
async fn a_complete_filter_refuses_strangers_and_takes_writes() {
    let mut fake = Fake::start().await;
    fake.fill();
    let (items, guard) = guard(&fake.1);
    assert!(guard.wait_until_built().await.unwrap_err().to_string().contains("levee:complete"));
    assert!(passes(&guard, 500).await);
    fake.run::<()>(MARK);
    until(async || {
        let answers = burst(&guard.layer(db()), 1..=200).await;
        assert!(answers[..100].iter().all(Result::is_ok));
        answers[100..].iter().all(Result::is_err)
    })
    .await;

    items.write(500, async {}).await;
    assert!(passes(&guard, 500).await);
    until(async || fake.run("BF.EXISTS ids 500")).await;

    fake.0.kill().unwrap();
    assert!(passes(&guard, 501).await);
}

#[tokio::test]
async fn a_lost_filter_hides_no_key_and_a_write_does_not_recreate_it() {
    let fake = Fake::start().await;
    fake.fill();
    fake.run::<()>(MARK);
    let (items, guard) = guard(&fake.1);
    until(async || !passes(&guard, 500).await).await;

    fake.run::<()>("DEL ids");
    items.write(101, async {}).await;
    assert!(passes(&guard, 5).await && guard.stats().open);
    assert!(!fake.run::<bool>("EXISTS ids"));
    // Another service is less careful.
    fake.run::<()>("BF.ADD ids 102");
    assert!(passes(&guard, 5).await && guard.stats().open);

    fake.run::<()>("DEL ids");
    fake.fill();
    fake.run::<()>(MARK);
    guard.rebuild().await.unwrap();
    until(async || !passes(&guard, 500).await && fake.run("BF.EXISTS ids 101")).await;
}

#[tokio::test]
async fn a_server_without_the_module_leaves_the_guard_open() {
    let server = Server::start();
    let (_items, guard) = guard(&server.url());
    assert!(guard.wait_until_built().await.unwrap_err().to_string().contains("command"));
    assert!(passes(&guard, 500).await && guard.stats().open);
}
