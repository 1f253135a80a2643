//! State that each thread keeps for itself, so that a hit writes to no shared cache line.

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
