//! SQL values.

use arcstr::ArcStr;

/// One value, 16 bytes wide and cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Text(ArcStr),
    #[default]
    Null,
}

/// The values of one row, shared between its readers.
pub type Row = triomphe::Arc<[Value]>;
