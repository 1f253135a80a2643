//! Tells a batch that its first caller is one of many that are being started together.

use std::cell::OnceCell;

use tokio::sync::watch;

tokio::task_local! {
    static STARTING: OnceCell<watch::Sender<()>>;
}

/// The calls that one poll is starting. It ends with that poll, so no caller can keep it waiting.
pub(crate) struct Crowd(watch::Receiver<()>);

impl Crowd {
    /// Runs `poll`, which starts the calls of a crowd.
    pub(crate) fn start<T>(poll: impl FnOnce() -> T) -> T {
        STARTING.sync_scope(OnceCell::new(), poll)
    }

    pub(crate) fn current() -> Option<Self> {
        STARTING.try_with(|crowd| Self(crowd.get_or_init(watch::Sender::default).subscribe())).ok()
    }

    /// Resolves once all its calls have started.
    pub(crate) async fn started(&mut self) {
        let _closed = self.0.changed().await;
    }
}
