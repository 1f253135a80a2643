//! One app process. It makes its own share of the load, so that no HTTP hop takes the machine's time.
//!
//! It reads its plan from standard input, says that it is ready, reads when to start, and at the
//! end writes its record to standard output.

use std::io::{self, BufWriter, Write as _};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::contenders::Contender;
use crate::database::Database;
use crate::drills::{Drill, WRITTEN, Zipf};
use crate::plan::{APPS, Plan};
use crate::record::{Answer, Moment, Read, Record, Write, now, sleep_until};

pub const FLAG: &str = "--app";
const WRITE_EVERY: Duration = Duration::from_millis(100);

pub async fn run() -> Result<()> {
    let (plan, number): (Plan, u32) = receive().await?;
    let database = Database::connect(&plan.postgres_url, plan.drill.query_delay()).await?;
    let contender = plan.contender.start(&plan, database.clone()).await?;
    let zipf = Zipf::new();
    let mut out = BufWriter::new(io::stdout());
    out.write_all(b"!")?;
    out.flush()?;

    let start = receive().await?;
    let mut rng = Rng::with_seed(number.into());
    let (reads, writes) = tokio::join!(
        read(&plan, start, &contender, &zipf, rng.fork()),
        write(plan.drill, start, &*contender, &database, rng.fork()),
    );
    rmp_serde::encode::write(&mut out, &Record { reads, queries: database.take_queries(), writes: writes? })?;
    Ok(out.flush()?)
}

async fn receive<T: DeserializeOwned + Send + 'static>() -> Result<T> {
    Ok(spawn_blocking(|| rmp_serde::from_read(io::stdin())).await??)
}

/// Open loop: each request goes out when it is due, whatever became of those before it.
async fn read(plan: &Plan, start: Moment, contender: &Arc<dyn Contender>, zipf: &Zipf, mut rng: Rng) -> Vec<Read> {
    let gap = Duration::from_secs(APPS.into()) / plan.pace.requests_per_second;
    let (sender, mut receiver) = mpsc::unbounded_channel();
    for time in (0..).map(|count| gap * count).take_while(|&time| time < plan.drill.length()) {
        let (id, due) = (plan.drill.key(time, zipf, &mut rng), start + time);
        let (contender, sender, deadline) = (contender.clone(), sender.clone(), due + plan.pace.patience);
        sleep_until(due).await;
        tokio::spawn(async move {
            let began = now();
            let answer = match timeout(deadline.saturating_sub(began), contender.read(id)).await {
                Ok(Ok(found)) if now() <= deadline => found.map_or(Answer::Absent, Answer::Found),
                _ => Answer::Failed,
            };
            sender.send(Read { id, due, ran: began..now(), answer }).is_ok()
        });
    }
    drop(sender);
    let mut reads = Vec::new();
    while receiver.recv_many(&mut reads, usize::MAX).await > 0 {}
    reads
}

async fn write(
    drill: Drill,
    start: Moment,
    contender: &dyn Contender,
    database: &Database,
    mut rng: Rng,
) -> Result<Vec<Write>> {
    let mut writes = Vec::new();
    let mut time = drill.onset() + WRITE_EVERY.mul_f64(rng.f64());
    while drill == Drill::Writes && time < drill.length() {
        sleep_until(start + time).await;
        let id = rng.u32(WRITTEN);
        let version = database.update(id).await?;
        contender.invalidate(id).await?;
        writes.push(Write { id, version, done: now() });
        time += WRITE_EVERY;
    }
    Ok(writes)
}
