//! A stand-in for a slow database.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const QUERY_TIME: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    prices: HashMap<u64, u64>,
    reads: usize,
    is_down: bool,
}

impl Database {
    pub async fn price(&self, id: u64) -> io::Result<Option<u64>> {
        tokio::time::sleep(QUERY_TIME).await;
        let mut state = self.0.lock().unwrap();
        state.reads += 1;
        if state.is_down { Err(io::ErrorKind::ConnectionRefused.into()) } else { Ok(state.prices.get(&id).copied()) }
    }

    pub async fn set_price(self, id: u64, cents: u64) {
        tokio::time::sleep(QUERY_TIME).await;
        self.0.lock().unwrap().prices.insert(id, cents);
    }

    pub fn go_down(&self) {
        self.0.lock().unwrap().is_down = true;
    }

    /// The reads since this was last asked.
    pub fn take_reads(&self) -> usize {
        std::mem::take(&mut self.0.lock().unwrap().reads)
    }
}
