//! The exports without the `metrics` feature: they compile to nothing.

use std::sync::Arc;
use std::time::Duration;

use super::Labels;
use super::counter::Cells;

pub(super) type Export = Nothing;
pub(crate) type Gauge = Nothing;
pub(crate) type Histogram = Nothing;

#[derive(Debug)]
pub(crate) struct Nothing;

impl Nothing {
    pub(crate) fn new(_name: &'static str, _labels: &Labels) -> Self {
        Self
    }

    #[inline]
    pub(super) fn changed(cells: &Arc<Cells>) {
        let Self = cells.export;
    }

    pub(crate) fn set(&self, _value: f64) {}

    pub(crate) fn record(&self, _measure: impl FnOnce() -> Duration) {}
}
