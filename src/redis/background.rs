//! A task that starts when first needed and ends with its owner.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Background {
    running: Arc<AtomicBool>,
    task: Mutex<Option<AbortHandle>>,
}

impl Background {
    /// Starts the task unless it runs, also if it has died with an earlier runtime. Says whether it
    /// runs, which outside a runtime it may not.
    #[inline]
    pub(super) fn ensure<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce() -> F) -> bool {
        self.running.load(Relaxed) || self.start(task)
    }

    #[cold]
    fn start<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce() -> F) -> bool {
        let Ok(runtime) = Handle::try_current() else { return false };
        let mut slot = self.task.lock();
        if !self.running.load(Relaxed) {
            let (task, running) = (task(), Running::new(&self.running));
            let task = runtime.spawn(async move {
                let _running = running;
                task.await;
            });
            *slot = Some(task.abort_handle());
        }
        true
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.task.get_mut().iter().for_each(AbortHandle::abort);
    }
}

struct Running(Arc<AtomicBool>);

impl Running {
    fn new(flag: &Arc<AtomicBool>) -> Self {
        flag.store(true, Relaxed);
        Self(flag.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
