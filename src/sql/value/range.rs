//! PostgreSQL's ranges. Each bound is a cut just before or just after a value, so that inclusive,
//! exclusive and missing bounds all compare alike.

use std::cmp::Ordering;

use super::{Value, list};
use crate::sql::{Condition, SqlError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cut {
    BeforeAll,
    At { value: Value, after: bool },
    AfterAll,
}

/// The values between two cuts, or the empty range.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Range(Option<[Cut; 2]>);

impl Cut {
    /// Integers and dates have nothing between them, so their cuts are all written as "before".
    fn new(value: Value, after: bool, if_null: Self) -> Self {
        match value {
            Value::Null => if_null,
            Value::Int(int) if after && int < i64::MAX => {
                Self::At { value: Value::Int(int + 1), after: false }
            }
            Value::Date(day) if after && day < i32::MAX => {
                Self::At { value: Value::Date(day + 1), after: false }
            }
            value => Self::At { value, after },
        }
    }

    fn value(&self) -> Option<&Value> {
        match self {
            Self::At { value, .. } => Some(value),
            _ => None,
        }
    }
}

impl Range {
    /// `brackets` is such as `[)`, and a NULL bound is no bound.
    pub(crate) fn new(lower: Value, upper: Value, brackets: &str) -> Result<Self, SqlError> {
        let &[open @ (b'[' | b'('), close @ (b']' | b')')] = brackets.as_bytes() else {
            return Err(SqlError::invalid_text("pair of range bounds", brackets));
        };
        if !lower.is_null() && lower > upper {
            return Err(SqlError::new(
                Condition::DataException,
                "a range's lower bound is above its upper bound",
            ));
        }
        Ok(Self::between(
            Cut::new(lower, open == b'(', Cut::BeforeAll),
            Cut::new(upper, close == b']', Cut::AfterAll),
        ))
    }

    fn between(lower: Cut, upper: Cut) -> Self {
        Self((lower < upper).then_some([lower, upper]))
    }

    /// Reads `[a,b)`, with `element` to convert each bound from text.
    pub(crate) fn parse(
        text: &str,
        element: &dyn Fn(Value) -> Result<Value, SqlError>,
    ) -> Result<Self, SqlError> {
        if text.trim().eq_ignore_ascii_case("empty") {
            return Ok(Self(None));
        }
        let mut inside = text.trim().chars();
        let brackets: String = inside.next().into_iter().chain(inside.next_back()).collect();
        let bounds = list::split(inside.as_str(), "").and_then(|bounds| <[Value; 2]>::try_from(bounds).ok());
        let [lower, upper] = bounds.ok_or_else(|| SqlError::invalid_text("range", text))?;
        Self::new(element(lower)?, element(upper)?, &brackets)
    }

    pub(crate) fn lower(&self) -> Option<&Value> {
        self.0.as_ref()?[0].value()
    }

    pub(crate) fn upper(&self) -> Option<&Value> {
        self.0.as_ref()?[1].value()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether an element is inside, given its order against any bound.
    pub(crate) fn holds(
        &self,
        order: &dyn Fn(&Value) -> Result<Ordering, SqlError>,
    ) -> Result<bool, SqlError> {
        let is_past = |cut: &Cut| match cut {
            Cut::At { value, after } => order(value).map(|order| order.is_gt() || (order.is_eq() && !after)),
            _ => Ok(*cut == Cut::BeforeAll),
        };
        let Some([lower, upper]) = &self.0 else { return Ok(false) };
        Ok(is_past(lower)? && !is_past(upper)?)
    }

    pub(crate) fn touches(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Some([a, b]), Some([c, d])) if b == c || d == a)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let (Some([a, b]), Some([c, d])) = (&self.0, &other.0) else { return Self(None) };
        Self::between(a.max(c).clone(), b.min(d).clone())
    }

    pub(crate) fn union(&self, other: &Self) -> Result<Self, SqlError> {
        let (Some([a, b]), Some([c, d])) = (&self.0, &other.0) else { return Ok(self.max(other).clone()) };
        if b < c || d < a {
            return Err(SqlError::new(Condition::DataException, "the result would be two ranges"));
        }
        Ok(Self::between(a.min(c).clone(), b.max(d).clone()))
    }

    pub(crate) fn difference(&self, other: &Self) -> Result<Self, SqlError> {
        let Some([lower, upper]) = other.0.clone() else { return Ok(self.clone()) };
        let before = self.intersection(&Self::between(Cut::BeforeAll, lower));
        before.union(&self.intersection(&Self::between(upper, Cut::AfterAll)))
    }

    pub(crate) fn text(&self, element: &dyn Fn(&Value) -> String) -> String {
        let Some([lower, upper]) = &self.0 else { return "empty".to_owned() };
        let open = if matches!(lower, Cut::At { after: false, .. }) { '[' } else { '(' };
        let close = if matches!(upper, Cut::At { after: true, .. }) { ']' } else { ')' };
        let bound = |cut: &Cut| cut.value().map(element).map(list::quote).unwrap_or_default();
        format!("{open}{},{}{close}", bound(lower), bound(upper))
    }
}
