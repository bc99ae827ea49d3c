//! The choices that are a server's to make: which of several close plans it takes, and in what order
//! it gives rows that SQL leaves unordered. One number makes all of them for a whole experiment.

use std::cell::RefCell;

use itertools::Itertools;

use super::Change;
use crate::schema::TableId;
use crate::sql::Row;

/// What a binder needs in order to plan as the server would. Without it, plans are chosen by rule.
pub struct Optimizer<'a> {
    /// The rows that the setup left in a table.
    pub rows: Box<dyn Fn(TableId) -> Vec<Row> + 'a>,
    /// What the scripts may do to those rows.
    pub changes: Vec<Change>,
    /// The tables that PostgreSQL knows to be small.
    pub small_tables: &'a [TableId],
    pub variant: &'a Variant,
    /// Whether plain reads may run at serializable, where they lock or are remembered.
    pub is_serializable: bool,
}

/// A number whose digits are the choices, in the order in which they come up. Zero takes the likeliest way everywhere.
#[derive(Default)]
pub struct Variant {
    number: usize,
    choices: RefCell<Vec<Choice>>,
}

struct Choice {
    ways: Vec<String>,
    taken: usize,
}

/// What a variant turned out to mean.
#[derive(Clone, Debug, Default)]
pub struct Chosen {
    /// How many variants its choices allow. Another variant may meet further choices.
    pub variants: usize,
    /// What the server does in this variant and not in the first, such as "scans all of `line`".
    pub departures: Vec<String>,
}

impl Variant {
    pub fn new(number: usize) -> Self {
        Self { number, ..Self::default() }
    }

    /// Takes one of some ways, each with its description, of which the first is the likeliest. The same
    /// choice is always made alike, as it is on a server.
    pub fn choose<T>(&self, ways: impl IntoIterator<Item = (String, T)>) -> T {
        let (ways, mut values): (Vec<_>, Vec<_>) = ways.into_iter().unique_by(|(way, _)| way.clone()).unzip();
        let mut choices = self.choices.borrow_mut();
        let earlier = choices.iter().find(|choice| choice.ways == ways).map(|choice| choice.taken);
        let taken = earlier.unwrap_or_else(|| {
            let taken = self.number / combinations(&choices) % ways.len();
            choices.push(Choice { ways, taken });
            taken
        });
        values.swap_remove(taken)
    }

    pub fn chosen(&self) -> Chosen {
        let choices = self.choices.borrow();
        let departures = choices.iter().filter(|choice| choice.taken > 0);
        Chosen {
            variants: combinations(&choices),
            departures: departures.map(|choice| choice.ways[choice.taken].clone()).collect(),
        }
    }
}

fn combinations(choices: &[Choice]) -> usize {
    choices.iter().fold(1, |product, choice| product.saturating_mul(choice.ways.len()))
}
