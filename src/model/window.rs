//! Things that are numbered as they come, and leave in roughly that order.

use std::collections::VecDeque;
use std::ops::Index;

/// Finds an item by its number without a search. It spans from the oldest item to the newest.
#[derive(Clone, Debug, Default, Hash)]
pub struct Window<T> {
    first: u64,
    items: VecDeque<Option<T>>,
}

impl<T> Window<T> {
    /// Adds an item under a number that no other has had, counting from 0.
    pub fn push(&mut self, item: T) -> u64 {
        self.items.push_back(Some(item));
        self.first + self.items.len() as u64 - 1
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.items.get(self.place(number)?)?.as_ref()
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.items.get_mut(self.place(number)?)?.as_mut()
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        let item = self.items.get_mut(self.place(number)?)?.take();
        while self.items.pop_front_if(|item| item.is_none()).is_some() {
            self.first += 1;
        }
        item
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.items.iter().flatten()
    }

    fn place(&self, number: u64) -> Option<usize> {
        number.checked_sub(self.first)?.try_into().ok()
    }
}

impl<T> Index<u64> for Window<T> {
    type Output = T;

    fn index(&self, number: u64) -> &T {
        self.get(number).expect("the item has not left")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_last_while_others_leave_and_are_never_used_again() {
        let mut window = Window::default();
        assert_eq!(['a', 'b', 'c'].map(|item| window.push(item)), [0, 1, 2]);
        assert_eq!([1, 0, 0].map(|number| window.remove(number)), [Some('b'), Some('a'), None]);
        assert_eq!([0, 1, 2, 3].map(|number| window.get(number)), [None, None, Some(&'c'), None]);
        assert_eq!(window.remove(2), Some('c'));
        assert!(window.items.is_empty());
        assert_eq!(window.push('d'), 3);
    }
}
