//! 128-bit hashes that stand in for whole states, and shared data that remembers its own.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::OnceLock;

use triomphe::Arc;

/// Wide enough that two of a billion states collide with a chance below 10⁻²⁰.
pub type Fingerprint = u128;

pub fn fingerprint(value: &(impl Hash + ?Sized)) -> Fingerprint {
    thread_local! {
        /// There are several, since a part that remembers its hash works it out in the middle of the whole's.
        static SPARE_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    }
    let mut bytes = Bytes(SPARE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default());
    value.hash(&mut bytes);
    let hash = xxhash_rust::xxh3::xxh3_128(&bytes.0);
    bytes.0.clear();
    SPARE_BUFFERS.with_borrow_mut(|spare| spare.push(bytes.0));
    hash
}

/// Collects a value's bytes: hashing them in one call is several times faster than streaming.
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.0)
    }
}

/// Data that clones share until one of them edits it, and that is hashed once per edit.
#[derive(Clone, Debug, Default)]
pub struct Shared<T>(Arc<(T, OnceLock<Fingerprint>)>);

impl<T: Clone> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new((value, OnceLock::new())))
    }

    #[inline]
    pub fn edit(&mut self) -> &mut T {
        if !self.0.is_unique() || self.0.1.get().is_some() {
            self.unshare();
        }
        &mut Arc::get_mut(&mut self.0).expect("no clone shares the data").0
    }

    #[inline(never)]
    fn unshare(&mut self) {
        Arc::make_mut(&mut self.0).1.take();
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.1.get_or_init(|| fingerprint(&self.0.0)).hash(hasher);
    }
}

/// A part of a state that follows from the rest, or cannot change what happens next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unhashed<T>(pub T);

impl<T> Hash for Unhashed<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<T> Deref for Unhashed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> std::ops::DerefMut for Unhashed<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
