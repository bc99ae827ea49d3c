//! A list of things that are each about a row. An attempt mostly has one or two, and walks them all. A loop may
//! leave thousands, so those past the first few are indexed by their rows' tags.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use itertools::Itertools;
use smallvec::SmallVec;

/// Two versions of one row have a tag in common. Other rows may have it too.
pub type Tag = u64;

pub type Tags = SmallVec<[Tag; 2]>;

const ANY_ROW: Tag = 0;

/// The tags of an item that may be about any row.
pub fn any_row() -> Tags {
    smallvec::smallvec![ANY_ROW]
}

/// How many items are always walked.
const FEW: usize = 8;

/// Tags are asked for lazily, since a short list needs none. `INLINE` items need no allocation either.
#[derive(Clone, Debug)]
pub struct ByRow<T, const INLINE: usize = 0> {
    first: SmallVec<[T; INLINE]>,
    rest: Option<Box<Indexed<T>>>,
}

/// Each item is under a number that is larger than those before it.
#[derive(Clone, Debug)]
struct Indexed<T> {
    items: BTreeMap<usize, (T, Tags)>,
    index: BTreeSet<(Tag, usize)>,
}

impl<T, const INLINE: usize> Default for ByRow<T, INLINE> {
    #[inline]
    fn default() -> Self {
        Self { first: SmallVec::new(), rest: None }
    }
}

impl<T, const INLINE: usize> ByRow<T, INLINE> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.rest.is_none()
    }

    /// Oldest first, as in all that follows.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.first.iter().chain(self.rest.iter().flat_map(|rest| rest.items.values().map(|(item, _)| item)))
    }

    /// The items with one of the tags, and perhaps others.
    #[inline]
    pub fn tagged(&self, tags: impl Fn() -> Tags) -> impl Iterator<Item = &T> {
        let rest =
            self.rest.iter().flat_map(move |rest| rest.numbers(tags()).map(|number| &rest.items[&number].0));
        self.first.iter().chain(rest)
    }

    /// The first item that `is_it` picks, which has to have one of the tags.
    #[inline]
    pub fn find(&self, tags: impl Fn() -> Tags, is_it: impl Fn(&T) -> bool) -> Option<&T> {
        self.first.iter().find(|item| is_it(item)).or_else(|| self.rest.as_ref()?.find(tags(), &is_it))
    }

    /// Tries the items that may be about a row, from the latest back.
    #[inline]
    pub fn rfind_map<R>(
        &self,
        tags: impl FnOnce() -> Tags,
        mut find: impl FnMut(&T) -> Option<R>,
    ) -> Option<R> {
        let later = self.rest.as_deref().map_or(Vec::new(), |rest| rest.items_about(tags()));
        let count = self.first.len();
        (0..count + later.len())
            .rev()
            .find_map(|place| find(self.first.get(place).unwrap_or_else(|| later[place - count])))
    }

    #[inline]
    pub fn push(&mut self, item: T, tags: impl FnOnce(&T) -> Tags) {
        if self.rest.is_none() && self.first.len() < FEW {
            return self.first.push(item);
        }
        let blank = || Box::new(Indexed { items: BTreeMap::new(), index: BTreeSet::new() });
        self.rest.get_or_insert_with(blank).push(tags(&item), item);
    }

    pub fn pop_if(&mut self, is_it: impl FnOnce(&T) -> bool) -> Option<T> {
        self.iter().next_back().filter(|last| is_it(last))?;
        let Some(rest) = &mut self.rest else { return self.first.pop() };
        let last = rest.remove(*rest.items.last_key_value()?.0);
        self.rest.take_if(|rest| rest.items.is_empty());
        last
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.first.clear();
            self.rest = None;
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&mut T) -> bool) {
        self.retain_among(|rest| rest.items.keys().copied().collect(), keep);
    }

    /// As [`ByRow::retain`], but it may pass over the items that are not about this row.
    #[inline]
    pub fn retain_about(&mut self, tags: impl FnOnce() -> Tags, keep: impl FnMut(&mut T) -> bool) {
        if !self.is_empty() {
            self.retain_among(|rest| rest.about(tags()), keep);
        }
    }

    pub fn edit(&mut self, edit: impl FnMut(&mut T)) {
        let rest = self.rest.iter_mut().flat_map(|rest| rest.items.values_mut().map(|(item, _)| item));
        self.first.iter_mut().chain(rest).for_each(edit);
    }

    pub fn edit_about(&mut self, tags: impl FnOnce() -> Tags, mut edit: impl FnMut(&mut T)) {
        self.retain_about(tags, |item| {
            edit(item);
            true
        });
    }

    fn retain_among(
        &mut self,
        numbers: impl FnOnce(&Indexed<T>) -> Vec<usize>,
        mut keep: impl FnMut(&mut T) -> bool,
    ) {
        self.first.retain_mut(&mut keep);
        let Some(rest) = &mut self.rest else { return };
        for number in numbers(rest) {
            if rest.items.get_mut(&number).is_some_and(|(item, _)| !keep(item)) {
                rest.remove(number);
            }
        }
        self.rest.take_if(|rest| rest.items.is_empty());
    }
}

impl<T> Indexed<T> {
    fn numbers(&self, tags: Tags) -> impl Iterator<Item = usize> {
        let under = |tag| self.index.range((tag, 0)..=(tag, usize::MAX)).map(|&(_, number)| number);
        tags.into_iter().map(under).kmerge().dedup()
    }

    #[cold]
    fn find(&self, tags: Tags, is_it: &dyn Fn(&T) -> bool) -> Option<&T> {
        self.numbers(tags).map(|number| &self.items[&number].0).find(|item| is_it(item))
    }

    #[cold]
    fn about(&self, mut tags: Tags) -> Vec<usize> {
        tags.push(ANY_ROW);
        self.numbers(tags).collect()
    }

    #[cold]
    fn items_about(&self, tags: Tags) -> Vec<&T> {
        self.about(tags).iter().map(|number| &self.items[number].0).collect()
    }

    #[cold]
    fn push(&mut self, tags: Tags, item: T) {
        let number = self.items.last_key_value().map_or(0, |(last, _)| last + 1);
        self.index.extend(tags.iter().map(|&tag| (tag, number)));
        self.items.insert(number, (item, tags));
    }

    fn remove(&mut self, number: usize) -> Option<T> {
        let (item, tags) = self.items.remove(&number)?;
        for tag in tags {
            self.index.remove(&(tag, number));
        }
        Some(item)
    }
}

impl<T: Hash, const INLINE: usize> Hash for ByRow<T, INLINE> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.first.len() + self.rest.as_ref().map_or(0, |rest| rest.items.len()));
        self.iter().for_each(|item| item.hash(hasher));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(tag: Tag) -> Tags {
        smallvec::smallvec![tag]
    }

    /// The numbers below 1,000, each about the row of its last two digits.
    fn numbers() -> ByRow<u64> {
        let mut list = ByRow::<u64>::default();
        (0..1_000).for_each(|number| list.push(number, |number| tags(number % 100)));
        list
    }

    #[test]
    fn a_search_meets_the_first_few_and_those_that_may_be_about_its_row() {
        let mut met = Vec::new();
        numbers().rfind_map(
            || tags(42),
            |&number| {
                met.push(number);
                None::<()>
            },
        );
        let expected =
            (0..1_000).rev().filter(|number| *number < FEW as u64 || [0, 42].contains(&(number % 100)));
        assert_eq!(met, expected.collect_vec());
    }

    #[test]
    fn items_keep_their_order_while_others_leave() {
        let mut list = numbers();
        list.retain_about(|| tags(3), |number| *number % 100 != 3);
        while list.pop_if(|&number| number >= 500).is_some() {}
        list.push(3, |_| tags(3));
        let expected = (0..500).filter(|number| number % 100 != 3).chain([3]).collect_vec();
        assert_eq!(list.iter().copied().collect_vec(), expected);
        assert_eq!(list.tagged(|| tags(3)).count(), FEW);
        list.retain(|_| false);
        assert!(list.is_empty());
    }
}
