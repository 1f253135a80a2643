use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use deadpool_postgres::tokio_postgres::{self, Client, NoTls};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::{Process, free_port, password, private_folder};
use crate::plan::ROWS;

/// PostgreSQL refuses to run as root, which therefore runs it as `nobody`.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    running: Option<(Process, Client)>,
    folder: TempDir,
    port: u16,
    cpu_of_earlier_runs: Duration,
    pub url: String,
}

impl Postgres {
    /// A new cluster with the table `items`.
    pub async fn create() -> Result<Self> {
        let (folder, port, password) = (private_folder()?, free_port()?, password()?);
        let password_file = folder.path().join("password");
        fs::write(&password_file, &password)?;
        if geteuid().is_root() {
            [folder.path(), &password_file].into_iter().try_for_each(|path| chown(path, Some(NOBODY), Some(NOBODY)))?;
        }
        let url = format!("postgres://drill:{password}@127.0.0.1:{port}/postgres");
        let mut postgres = Self { running: None, folder, port, cpu_of_earlier_runs: Duration::ZERO, url };

        let options = "--pgdata=data --username=drill --pwfile=password --auth=md5 --no-locale --no-sync";
        let made = postgres.command("initdb").args(options.split(' ')).output().context("cannot start initdb")?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        postgres.start().await?;
        let table = format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, version integer NOT NULL, body text NOT NULL);
             INSERT INTO items SELECT id, 0, repeat(md5(id::text), 4) FROM generate_series(0, {ROWS} - 1) id"
        );
        postgres.run(&table).await?;
        postgres.run("VACUUM ANALYZE items").await?;
        Ok(postgres)
    }

    pub async fn start(&mut self) -> Result<()> {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-p", &self.port.to_string()]);
        let connect = async || {
            let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await?;
            tokio::spawn(connection);
            Ok(client)
        };
        // SIGINT is the fast shutdown, which cuts every connection.
        self.running = Some(Process::start(command, Signal::INT, &self.folder.path().join("log"), connect).await?);
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.cpu_of_earlier_runs = self.cpu()?;
        self.running = None;
        Ok(())
    }

    /// While it is hung, it takes connections and queries but answers none.
    pub async fn set_hung(&self, hung: bool) -> Result<()> {
        self.run(if hung { "BEGIN; LOCK TABLE items" } else { "COMMIT" }).await
    }

    /// The CPU time of all its processes so far.
    pub fn cpu(&self) -> Result<Duration> {
        let postmaster = self.running()?.0.child.id() as i32;
        let stats = procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok());
        let ours = stats.filter(|stat| stat.pid == postmaster || stat.ppid == postmaster);
        let ticks: u64 = ours.map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64).sum();
        Ok(self.cpu_of_earlier_runs + Duration::from_secs(ticks) / procfs::ticks_per_second() as u32)
    }

    async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.running()?.1.batch_execute(sql).await?)
    }

    fn running(&self) -> Result<&(Process, Client)> {
        self.running.as_ref().context("PostgreSQL is not running")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("LC_ALL", "C");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}
