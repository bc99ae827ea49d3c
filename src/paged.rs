//! A persistent vector (Bagwell's radix tree, as in Clojure): clones share all but the path to what one of
//! them has edited. Each node remembers its hash, so a large table costs a search little more than a small one.

use crate::fingerprint::Shared;

const BRANCH_BITS: u32 = 5;

/// `PAGE`, a power of two, is the number of items that are copied together.
#[derive(Clone, Debug, Hash)]
pub struct Paged<T, const PAGE: usize> {
    root: Node<T, PAGE>,
    /// The root has room for 2 to this power of items. It is the least that holds them all, so that
    /// equal vectors hash alike.
    bits: u32,
}

#[derive(Clone, Debug, Default, Hash)]
enum Node<T, const PAGE: usize> {
    #[default]
    Empty,
    Page(Shared<[T; PAGE]>),
    Branch(Shared<[Self; 1 << BRANCH_BITS]>),
}

impl<T, const PAGE: usize> Default for Paged<T, PAGE> {
    fn default() -> Self {
        Self { root: Node::Empty, bits: PAGE.ilog2() }
    }
}

/// The child that leads to `index`, in a branch whose children hold 2 to the power of `bits` items.
#[inline]
fn child(index: usize, bits: u32) -> usize {
    (index >> bits) % (1 << BRANCH_BITS)
}

impl<T: Clone + Default, const PAGE: usize> Paged<T, PAGE> {
    /// `None` if nothing on the item's page has been set.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        Some(&self.page_of(index)?[index % PAGE])
    }

    #[inline(always)]
    pub fn page_of(&self, index: usize) -> Option<&[T; PAGE]> {
        let (mut node, mut bits) = (&self.root, self.bits);
        if index >> bits != 0 {
            return None;
        }
        while let Node::Branch(children) = node {
            bits -= BRANCH_BITS;
            node = &children[child(index, bits)];
        }
        let Node::Page(page) = node else { return None };
        Some(page)
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut T {
        if index >> self.bits != 0 {
            self.grow_to(index);
        }
        let (mut node, mut bits) = (&mut self.root, self.bits);
        loop {
            match node {
                Node::Page(page) => return &mut page.edit()[index % PAGE],
                Node::Branch(children) => {
                    bits -= BRANCH_BITS;
                    node = &mut children.edit()[child(index, bits)];
                }
                Node::Empty => node.create(bits),
            }
        }
    }

    #[cold]
    fn grow_to(&mut self, index: usize) {
        while index >> self.bits != 0 {
            let mut children = Shared::<[Node<T, PAGE>; 1 << BRANCH_BITS]>::default();
            children.edit()[0] = std::mem::take(&mut self.root);
            (self.root, self.bits) = (Node::Branch(children), self.bits + BRANCH_BITS);
        }
    }

    /// Drops the pages that hold none of the first `length` items.
    pub fn truncate(&mut self, length: usize) {
        while let Node::Branch(children) = &self.root
            && length <= 1 << (self.bits - BRANCH_BITS)
        {
            (self.root, self.bits) = (children[0].clone(), self.bits - BRANCH_BITS);
        }
        self.root.truncate(length, self.bits);
    }
}

impl<T: Clone + Default, const PAGE: usize> Node<T, PAGE> {
    #[cold]
    fn create(&mut self, bits: u32) {
        *self = match bits == PAGE.ilog2() {
            true => Self::Page(Shared::new(std::array::from_fn(|_| T::default()))),
            false => Self::Branch(Shared::default()),
        };
    }

    fn truncate(&mut self, length: usize, bits: u32) {
        match self {
            _ if length == 0 => *self = Self::Empty,
            Self::Branch(children) if length < 1 << bits => {
                let bits = bits - BRANCH_BITS;
                for (place, node) in children.edit().iter_mut().enumerate().skip(length >> bits) {
                    node.truncate(length.saturating_sub(place << bits), bits);
                }
            }
            _ => {}
        }
    }
}

/// A stack that is only ever popped, on such a vector.
#[derive(Clone, Debug, Hash)]
pub struct Stack<T> {
    items: Paged<Option<T>, STACK_PAGE>,
    len: usize,
}

const STACK_PAGE: usize = 4;

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self { items: Paged::default(), len: 0 }
    }
}

impl<T: Clone> Stack<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn last(&self) -> Option<&T> {
        self.items.get(self.len.checked_sub(1)?)?.as_ref()
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        (index < self.len).then(|| self.items.get_mut(index))?.as_mut()
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let item = self.items.get_mut(self.len).take();
        if self.len.is_multiple_of(STACK_PAGE) {
            self.items.truncate(self.len);
        }
        item
    }
}

impl<T: Clone> FromIterator<T> for Stack<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut stack = Self::default();
        for item in items {
            *stack.items.get_mut(stack.len) = Some(item);
            stack.len += 1;
        }
        stack
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fingerprint::fingerprint;

    fn numbers(count: usize) -> Paged<usize, 8> {
        let mut numbers = Paged::default();
        (0..count).for_each(|index| *numbers.get_mut(index) = index);
        numbers
    }

    #[test]
    fn an_edit_of_a_clone_copies_one_page() {
        let original = numbers(10_000);
        let mut clone = original.clone();
        *clone.get_mut(5_000) = 0;
        assert_eq!((original.get(5_000), clone.get(5_000)), (Some(&5_000), Some(&0)));
        let is_copied =
            |&index: &usize| !std::ptr::eq(original.get(index).unwrap(), clone.get(index).unwrap());
        assert_eq!((0..10_000).filter(is_copied).count(), 8);
    }

    #[test]
    fn a_stack_hashes_by_what_is_left_in_it() {
        let mut popped: Stack<usize> = (0..300).collect();
        for len in (0..300).rev() {
            assert_eq!(popped.pop(), Some(len));
            assert_eq!(fingerprint(&popped), fingerprint(&(0..len).collect::<Stack<_>>()), "{len}");
        }
        assert_eq!(popped.pop(), None);
    }

    #[test]
    fn a_vector_that_has_shrunk_is_like_one_that_never_grew() {
        for length in [0, 8, 16, 256, 264, 8_192, 8_200] {
            let mut shrunk = numbers(9_000);
            shrunk.truncate(length);
            assert_eq!(fingerprint(&shrunk), fingerprint(&numbers(length)), "{length}");
            assert_eq!(shrunk.get(length), None);
        }
    }
}
