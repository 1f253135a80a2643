//! Real servers on loopback. Dropping one stops it and removes its files.

mod postgres;
mod redis;

use std::fs::Permissions;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub use self::postgres::Postgres;
pub use self::redis::Redis;
use crate::record::now;

const START_TIMEOUT: Duration = Duration::from_secs(60);

struct Process {
    child: Child,
    stop_with: Signal,
}

impl Process {
    /// Starts a server with its output in `log`, and waits until `connect` works.
    async fn start<T>(
        mut command: Command,
        stop_with: Signal,
        log: &Path,
        connect: impl AsyncFn() -> Result<T>,
    ) -> Result<(Self, T)> {
        let program = command.get_program().to_string_lossy().into_owned();
        let output = fs::File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let mut process = Self { child: child.with_context(|| format!("cannot start {program}"))?, stop_with };
        let deadline = now() + START_TIMEOUT;
        loop {
            match connect().await {
                Ok(connection) => return Ok((process, connection)),
                Err(error) if now() > deadline || process.child.try_wait()?.is_some() => {
                    bail!("{program} did not start ({error:#}). Its log:\n{}", fs::read_to_string(log)?)
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) && self.signal(self.stop_with).is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// Below the range that the kernel hands out, so that nothing takes the port while its server is down.
fn free_port() -> Result<u16> {
    let mut ports = iter::repeat_with(|| fastrand::u16(20_000..30_000)).take(100);
    ports.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).context("no free port on loopback")
}

/// Keeps the machine's other users out.
fn password() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned())
}

fn private_folder() -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix("levee-drill-").permissions(Permissions::from_mode(0o700)).tempdir()?)
}
