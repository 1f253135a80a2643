//! The ways to read an item that are compared, each with every protection that it has.

mod amalgam;
mod cache_aside;
mod levee;
mod moka;
mod plain_redis;

use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use self::levee::{BREAKER_THRESHOLD, Ceiling};
use crate::database::{Database, Item};
use crate::plan::Plan;
use crate::record::Stamp;

/// How many writes to Redis a seeding keeps in flight.
const SEEDS_AT_ONCE: usize = 256;

pub trait Contender: Send + Sync {
    fn read(&self, id: u32) -> BoxFuture<'_, Result<Option<Stamp>>>;

    fn invalidate(&self, id: u32) -> BoxFuture<'_, Result<()>>;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    CacheAside,
    Moka,
    Amalgam,
    LeveeUnbatched,
    Levee,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::CacheAside, Self::Moka, Self::Amalgam, Self::LeveeUnbatched, Self::Levee];

    pub fn name(self) -> &'static str {
        ["cache-aside", "moka", "amalgam", "levee-unbatched", "levee"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["cache-aside", "moka + Redis", "amalgam-cache", "tower-levee, no batching", "tower-levee"][self as usize]
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::LeveeUnbatched | Self::Levee)
    }

    /// Gives the contender once it is ready for traffic.
    pub async fn start(self, plan: &Plan, database: Database) -> Result<Arc<dyn Contender>> {
        Ok(match self {
            Self::CacheAside => Arc::new(cache_aside::CacheAside::start(plan, database).await?),
            Self::Moka => Arc::new(moka::Moka::start(plan, database).await?),
            Self::Amalgam => Arc::new(amalgam::Amalgam::start(plan, database).await?),
            Self::LeveeUnbatched | Self::Levee => Arc::new(levee::start(plan, database).await?),
        })
    }

    /// Stores `items` in Redis in this contender's format, each to expire when its stamp says, without jitter.
    pub async fn seed(self, plan: &Plan, items: Vec<Item>) -> Result<()> {
        match self {
            Self::CacheAside => cache_aside::seed(plan, items).await,
            Self::Moka => moka::seed(plan, items).await,
            Self::Amalgam => amalgam::seed(plan, items).await,
            Self::LeveeUnbatched | Self::Levee => levee::seed(plan, items).await,
        }
    }
}
