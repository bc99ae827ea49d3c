//! SQL types.

/// The type of a column, or what is known of an expression's type before it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Type {
    /// Known only from the value: a variable, `NULL` or a quoted literal.
    #[default]
    Unknown,
}
