//! A `redis-server` of a test's own, which dies with it.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

pub struct Server {
    pub port: u16,
    child: Option<Child>,
    folder: TempDir,
    sentinel: bool,
}

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of its configuration, in which `PORT` stands for its port.
    pub fn with(settings: &str) -> Self {
        let mut server = Self::stopped(settings);
        server.restart();
        server
    }

    pub fn stopped(settings: &str) -> Self {
        let (port, folder) = (Self::free_port(), tempfile::tempdir().unwrap());
        let base = format!("bind 127.0.0.1\nport PORT\ndir {:?}\nlogfile log\nunixsocket admin\n", folder.path());
        let sentinel = settings.starts_with("sentinel");
        let data = if sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        fs::write(folder.path().join("conf"), [&base, data, settings].concat().replace("PORT", &port.to_string()))
            .unwrap();
        Self { port, child: None, folder, sentinel }
    }

    /// Below the range of outgoing connections, so that none takes it while its server is down.
    pub fn free_port() -> u16 {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let next = || (10_000 + (std::process::id().wrapping_mul(211) + NEXT.fetch_add(1, Relaxed)) % 20_000) as u16;
        std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("admin")
    }

    /// From its last `SAVE`, if any.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("redis-server");
        command.arg(self.folder.path().join("conf")).args(self.sentinel.then_some("--sentinel")).stdout(Stdio::null());
        self.child = Some(command.spawn().expect("these tests need redis-server"));
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.try_run::<()>("PING").is_err_and(|error| error.code() != Some("NOAUTH")) {
            assert!(Instant::now() < deadline, "Redis did not start: {}", log(self.folder.path()));
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Runs a command whose words have no spaces.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        self.query(command.split(' ').collect::<Vec<_>>())
    }

    pub fn set(&self, key: &str, value: &[u8]) {
        self.query::<()>(("SET", key, value)).unwrap();
    }

    pub fn has(&self, key: &str) -> bool {
        self.query(("EXISTS", key)).unwrap()
    }

    /// How often it has run `command`, in scripts too.
    pub fn calls(&self, command: &str) -> u64 {
        let stats: String = self.run("INFO commandstats");
        let after = stats.split_once(&format!("cmdstat_{command}:calls="));
        after.map_or(0, |(_, after)| after.split(',').next().unwrap().parse().unwrap())
    }

    fn query<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        let client = redis::Client::open(redis::ConnectionAddr::Unix(self.socket()))?;
        redis::Cmd::new().arg(words).query(&mut client.get_connection()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn log(folder: &Path) -> String {
    fs::read_to_string(folder.join("log")).unwrap_or_default()
}
