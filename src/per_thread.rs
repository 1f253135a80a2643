//! State that each thread keeps for itself, so that a hit writes to no shared cache line.

use std::ops::Deref;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use once_cell::race::OnceBox;
use thread_local::ThreadLocal;

/// This thread's value. Unlike `ThreadLocal::get_or`, it keeps making one out of the caller's fast path.
#[inline(always)]
pub(crate) fn own<T: Send>(values: &ThreadLocal<T>, make: impl FnOnce() -> T) -> &T {
    #[cold]
    #[inline(never)]
    fn first<T: Send>(values: &ThreadLocal<T>, make: impl FnOnce() -> T) -> &T {
        values.get_or(make)
    }
    values.get().unwrap_or_else(|| first(values, make))
}

/// Keeps a `T` alive, through a reference count that belongs to one thread.
pub(crate) type Handle<T> = Arc<CachePadded<Arc<T>>>;

/// A `T` of which every hit takes a [`Handle`].
pub(crate) struct Handles<T: ?Sized + Send + Sync> {
    value: Arc<T>,
    by_thread: ThreadLocal<Handle<T>>,
}

impl<T: ?Sized + Send + Sync> Handles<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self { value, by_thread: ThreadLocal::new() }
    }

    #[inline]
    pub(crate) fn take(&self) -> Handle<T> {
        own(&self.by_thread, || Arc::new(self.value.clone().into())).clone()
    }
}

impl<T: ?Sized + Send + Sync> Deref for Handles<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

/// Threads share a stripe only past this many.
pub(crate) const STRIPES: u8 = 16;

#[inline]
pub(crate) fn this_stripe() -> u8 {
    static NEXT: AtomicU8 = AtomicU8::new(0);
    thread_local!(static STRIPE: u8 = NEXT.fetch_add(1, Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}

/// A value for each thread, in a fraction of the room of a `ThreadLocal`. Many threads share one.
pub(crate) struct Stripes<T>([OnceLock<T>; STRIPES as usize]);

impl<T> Stripes<T> {
    #[inline]
    pub(crate) fn own(&self, make: impl FnOnce() -> T) -> &T {
        self.0[usize::from(this_stripe() % STRIPES)].get_or_init(make)
    }
}

impl<T> Default for Stripes<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

/// A handle that is cloned for every request. The clones that one thread makes of it share one
/// clone of the `T`, and one reference count that other threads leave alone.
pub(crate) struct Spread<T> {
    copy: Arc<CachePadded<T>>,
    stripe: u8,
    /// Owned by the handle and not by the copy, so that copies never keep each other alive.
    other_threads: OnceBox<Stripes<Arc<CachePadded<T>>>>,
}

impl<T> Spread<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { copy: Arc::new(value.into()), stripe: this_stripe(), other_threads: OnceBox::new() }
    }
}

impl<T: Clone> Clone for Spread<T> {
    #[inline]
    fn clone(&self) -> Self {
        let stripe = this_stripe();
        let copy = if stripe == self.stripe {
            &self.copy
        } else {
            self.other_threads.get_or_init(Box::default).own(|| Arc::new(T::clone(self).into()))
        };
        Self { copy: copy.clone(), stripe, other_threads: OnceBox::new() }
    }
}

impl<T> Deref for Spread<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.copy
    }
}
