use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Process, free_port, password};

pub struct Redis {
    running: Option<(Process, MultiplexedConnection)>,
    folder: TempDir,
    pub url: String,
}

impl Redis {
    pub async fn create() -> Result<Self> {
        let (folder, port, password) = (super::private_folder()?, free_port()?, password()?);
        let config = format!("bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave \"\"\n");
        fs::write(folder.path().join("redis.conf"), config)?;
        let mut redis = Self { running: None, folder, url: format!("redis://:{password}@127.0.0.1:{port}") };
        redis.start().await?;
        Ok(redis)
    }

    pub async fn start(&mut self) -> Result<()> {
        let mut command = Command::new("redis-server");
        command.arg("./redis.conf").current_dir(&self.folder);
        let (client, config) = (Client::open(&*self.url)?, AsyncConnectionConfig::new().set_response_timeout(None));
        let connect = async || Ok(client.get_multiplexed_async_connection_with_config(&config).await?);
        self.running = Some(Process::start(command, Signal::KILL, &self.folder.path().join("log"), connect).await?);
        Ok(())
    }

    pub fn kill(&mut self) {
        self.running = None;
    }

    pub fn set_frozen(&mut self, frozen: bool) -> Result<()> {
        self.running()?.0.signal(if frozen { Signal::STOP } else { Signal::CONT })
    }

    pub async fn run<T: FromRedisValue>(&mut self, command: &str) -> Result<T> {
        Ok(redis::cmd(command).query_async(&mut self.running()?.1).await?)
    }

    fn running(&mut self) -> Result<&mut (Process, MultiplexedConnection)> {
        self.running.as_mut().context("Redis is not running")
    }
}
