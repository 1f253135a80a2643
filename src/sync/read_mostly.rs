//! A read-write lock whose readers share no cache line, and pay for one atomic operation and not two.
//!
//! The value is lent, as an `Arc`, to each thread that reads it. A writer first takes the loans back.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::{Backoff, CachePadded};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use try_lock::{Locked, TryLock};

use crate::per_thread::{STRIPES, this_stripe};

#[derive(Default)]
pub(crate) struct ReadMostly<T> {
    /// Nobody waits for one of these but a writer, so a plain store unlocks it.
    loans: [CachePadded<TryLock<Option<Arc<T>>>>; STRIPES as usize],
    is_lent: [AtomicBool; STRIPES as usize],
    home: RwLock<Arc<T>>,
}

impl<T> ReadMostly<T> {
    #[inline(always)]
    pub(crate) fn read(&self) -> impl Deref<Target = T> {
        let stripe = usize::from(this_stripe() % STRIPES);
        match self.loans[stripe].try_lock().filter(|loan| loan.is_some()) {
            Some(loan) => Reading::Lent(loan),
            None => Reading::AtHome(self.lend(stripe)),
        }
    }

    #[cold]
    fn lend(&self, stripe: usize) -> RwLockReadGuard<'_, Arc<T>> {
        let home = self.home.read();
        if let Some(mut loan) = self.loans[stripe].try_lock() {
            *loan = Some(home.clone());
            self.is_lent[stripe].store(true, Relaxed);
        }
        home
    }

    pub(crate) fn write(&self) -> impl DerefMut<Target = T> {
        let home = self.home.write();
        for (loan, is_lent) in self.loans.iter().zip(&self.is_lent).filter(|(_, is_lent)| is_lent.load(Relaxed)) {
            let backoff = Backoff::new();
            while loan.try_lock().map(|mut loan| *loan = None).is_none() {
                backoff.snooze();
            }
            is_lent.store(false, Relaxed);
        }
        RwLockWriteGuard::map(home, |value| Arc::get_mut(value).expect("loans are made only under the lock"))
    }
}

enum Reading<'a, T> {
    Lent(Locked<'a, Option<Arc<T>>>),
    AtHome(RwLockReadGuard<'a, Arc<T>>),
}

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Self::Lent(loan) => loan.as_ref().expect("a reader keeps only a loan that is there"),
            Self::AtHome(value) => value,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn readers_that_share_stripes_see_each_write_whole_and_at_once() {
        let (lock, threads) = (ReadMostly::<(u32, u32)>::default(), 3 * u32::from(STRIPES));
        let work = || {
            for _ in 0..200 {
                let mut pair = lock.write();
                pair.0 += 1;
                thread::yield_now();
                pair.1 += 1;
                let written = pair.1;
                drop(pair);
                for (first, second) in (0..20).map(|_| *lock.read()) {
                    assert!(first == second && second >= written);
                }
            }
        };
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        assert_eq!(*lock.read(), (200 * threads, 200 * threads));
    }
}
