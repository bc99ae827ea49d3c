//! SQL's values, types, expressions and vocabulary, in both dialects. Nothing here knows a table.

mod error;
pub mod expr;
mod names;
mod terms;
pub mod traverse;
mod types;
mod value;

pub use error::{Condition, SqlError};
pub use names::{function_name, last_part, same_name, unnested};
pub use terms::{Dialect, Isolation, LockStrength, TableLock, WaitPolicy};
pub use types::{Collation, Enumeration, IntType, Type};
pub use value::{Interval, Json, Range, Row, Value};
