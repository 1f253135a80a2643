//! Runs one contender through one drill: a new Redis, new apps, the faults on time.

use std::env;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::app;
use crate::contenders::Kind;
use crate::database::{Database, Item};
use crate::drills::{Drill, Fault};
use crate::figures::Run;
use crate::plan::{APPS, Pace, Plan, REDIS_TTL, ROWS};
use crate::record::{Moment, Record, now, sleep_until};
use crate::servers::{Postgres, Redis};

/// Time for the apps to hear when to start.
const NOTICE: Duration = Duration::from_millis(100);
const SEEDING_ATTEMPTS: usize = 5;
/// For anything that should take a moment.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub async fn run(drill: Drill, contender: Kind, pace: Pace, postgres: &mut Postgres, verbose: bool) -> Result<Run> {
    let mut redis = Redis::create().await?;
    let plan = Plan { drill, contender, pace, postgres_url: postgres.url.clone(), redis_url: redis.url.clone() };
    let earliest = if drill == Drill::ColdStart { now() } else { seed(&plan, &mut redis).await? };
    let mut apps = try_join_all((0..APPS).map(|number| App::start(&plan, number, verbose))).await?;
    let start = earliest.max(now() + NOTICE);
    try_join_all(apps.iter_mut().map(|app| app.send(start))).await?;

    sleep_until(start).await;
    let cpu_before = postgres.cpu()?;
    let mut faults = Vec::new();
    for (fault, planned) in drill.faults() {
        sleep_until(start + planned.start).await;
        let began = now();
        begin(fault, postgres, &mut redis).await?;
        sleep_until(start + planned.end).await;
        end(fault, postgres, &mut redis).await?;
        faults.push((fault, began..now()));
    }
    sleep_until(start + drill.length()).await;
    let database_cpu = postgres.cpu()?.saturating_sub(cpu_before);
    let records = try_join_all(apps.into_iter().map(App::record)).await?;
    Ok(Run { plan, start, faults, database_cpu, records })
}

/// Fills Redis, and gives the moment to start at so that the keys that are to expire do so at the onset.
///
/// That moment goes into the entries, so it is guessed beforehand, and again if the seeding overran it.
async fn seed(plan: &Plan, redis: &mut Redis) -> Result<Moment> {
    const TO_START_APPS: Duration = Duration::from_secs(1);
    let database = Database::connect(&plan.postgres_url, Duration::ZERO).await?;
    let rows = database.find_many((0..ROWS).collect()).await?;
    let has_deadline = (0..ROWS).any(|id| plan.drill.expires(id));
    let mut allowed = Duration::from_secs(2);
    for _ in 0..SEEDING_ATTEMPTS {
        let began = now();
        let start = began + allowed + TO_START_APPS;
        let dated = |mut item: Item| {
            item.stamp.expires = start + if plan.drill.expires(item.stamp.id) { plan.drill.onset() } else { REDIS_TTL };
            item
        };
        plan.contender.seed(plan, rows.values().cloned().map(dated).collect()).await?;
        let (complete, took) = (redis.run::<u32>("DBSIZE").await? >= ROWS, now() - began);
        if complete && (took <= allowed || !has_deadline) {
            return Ok(if has_deadline { start } else { now() });
        }
        allowed = allowed.max(took.mul_f64(1.3));
        redis.run::<()>("FLUSHALL").await?;
    }
    anyhow::bail!("could not fill Redis for {} in {SEEDING_ATTEMPTS} attempts", plan.contender.title())
}

async fn begin(fault: Fault, postgres: &mut Postgres, redis: &mut Redis) -> Result<()> {
    match fault {
        Fault::FlushRedis => redis.run("FLUSHALL").await?,
        Fault::KillRedis => redis.kill(),
        Fault::FreezeRedis => redis.set_frozen(true)?,
        Fault::StopDatabase => postgres.stop()?,
        Fault::HangDatabase => postgres.set_hung(true).await?,
    }
    Ok(())
}

async fn end(fault: Fault, postgres: &mut Postgres, redis: &mut Redis) -> Result<()> {
    match fault {
        Fault::FlushRedis => Ok(()),
        Fault::KillRedis => redis.start().await,
        Fault::FreezeRedis => redis.set_frozen(false),
        Fault::StopDatabase => postgres.start().await,
        Fault::HangDatabase => postgres.set_hung(false).await,
    }
}

struct App(Child);

impl App {
    async fn start(plan: &Plan, number: u32, verbose: bool) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(app::FLAG).args(verbose.then_some("--verbose"));
        let mut app = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?);
        app.send((plan, number)).await?;
        let ready = timeout(LONGEST_WAIT, app.0.stdout.as_mut().context("no pipe")?.read_u8()).await;
        ready.context("an app did not get ready")?.context("an app ended before it was ready")?;
        Ok(app)
    }

    async fn send(&mut self, message: impl Serialize) -> Result<()> {
        Ok(self.0.stdin.as_mut().context("no pipe")?.write_all(&rmp_serde::to_vec(&message)?).await?)
    }

    async fn record(self) -> Result<Record> {
        let output = timeout(LONGEST_WAIT, self.0.wait_with_output()).await.context("an app hangs")??;
        ensure!(output.status.success(), "an app failed: {}", output.status);
        Ok(rmp_serde::from_slice(&output.stdout)?)
    }
}
