//! `LIKE` and regular expressions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use itertools::Itertools;
use regex::{Regex, RegexBuilder};

use super::Kind::{Array, Text};
use super::{Arguments, Function, Outcome, boolean, check_length, function, mysql, postgres, text};
use crate::sql::{Collation, Condition, SqlError, Value};

const ANY_CASE: Collation = Collation { ignores_case: true, ..Collation::EXACT };

pub static FUNCTIONS: &[Function] = &[
    function("LIKE", &[Text, Text, Text], boolean, |a| {
        like(a, a.text(1), a.rules.collation).map(Value::Bool)
    })
    .optional(1),
    postgres("ILIKE", &[Text, Text, Text], boolean, |a| like(a, a.text(1), ANY_CASE).map(Value::Bool))
        .optional(1),
    postgres("LIKE_ANY", &[Text, Array], boolean, |a| like_any(a, a.rules.collation)),
    postgres("ILIKE_ANY", &[Text, Array], boolean, |a| like_any(a, ANY_CASE)),
    postgres("~~", &[Text, Text], boolean, |a| like(a, a.text(1), a.rules.collation).map(Value::Bool)),
    postgres("!~~", &[Text, Text], boolean, |a| Ok((!like(a, a.text(1), a.rules.collation)?).into())),
    postgres("~~*", &[Text, Text], boolean, |a| like(a, a.text(1), ANY_CASE).map(Value::Bool)),
    postgres("!~~*", &[Text, Text], boolean, |a| Ok((!like(a, a.text(1), ANY_CASE)?).into())),
    postgres("~", &[Text, Text], boolean, |a| matches(a, "").map(Value::Bool)),
    postgres("!~", &[Text, Text], boolean, |a| Ok((!matches(a, "")?).into())),
    postgres("~*", &[Text, Text], boolean, |a| matches(a, "i").map(Value::Bool)),
    postgres("!~*", &[Text, Text], boolean, |a| Ok((!matches(a, "i")?).into())),
    mysql("REGEXP", &[Text, Text], boolean, |a| matches(a, "").map(Value::Bool)),
    function("regexp_like", &[Text, Text, Text], boolean, |a| matches(a, a.text(2)).map(Value::Bool))
        .optional(1),
    function("regexp_substr", &[Text, Text], text, |a| {
        Ok(compile(a, "")?.find(a.text(0)).map(|found| found.as_str()).into())
    }),
    postgres("SUBSTRING_MATCH", &[Text, Text], text, |a| {
        let groups = compile(a, "")?.captures(a.text(0));
        Ok(groups
            .and_then(|groups| groups.get(usize::from(groups.len() > 1)))
            .map(|found| found.as_str())
            .into())
    }),
    postgres("regexp_replace", &[Text, Text, Text, Text], text, replace).optional(1),
    mysql("regexp_replace", &[Text, Text, Text], text, replace),
];

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Exactly(char),
    One,
    Many,
}

fn like(a: &Arguments<'_>, pattern: &str, collation: Collation) -> Result<bool, SqlError> {
    let invalid = |message| SqlError::new(Condition::InvalidEscapeSequence, message);
    let escape =
        a.text_or(2, "\\").chars().at_most_one().map_err(|_| invalid("an escape must be one character"))?;
    let collation = collation.keeping_spaces();
    let (mut pieces, mut chars) = (Vec::new(), pattern.chars());
    while let Some(char) = chars.next() {
        let literal = match char {
            _ if Some(char) == escape => chars
                .next()
                .or(a.mysql().then_some(char))
                .ok_or_else(|| invalid("the pattern ends in its escape"))?,
            '%' | '_' => {
                pieces.push(if char == '%' { Piece::Many } else { Piece::One });
                continue;
            }
            _ => char,
        };
        pieces.extend(collation.fold(literal.encode_utf8(&mut [0; 4])).chars().map(Piece::Exactly));
    }
    Ok(glob(&collation.fold(a.text(0)).chars().collect_vec(), &pieces))
}

/// On a mismatch, only the latest `%` needs to take one more character.
fn glob(text: &[char], pattern: &[Piece]) -> bool {
    let (mut in_text, mut in_pattern, mut retry) = (0, 0, None);
    while in_text < text.len() {
        (in_text, in_pattern) = match (pattern.get(in_pattern), retry) {
            (Some(Piece::Many), _) => {
                retry = Some((in_text + 1, in_pattern));
                (in_text, in_pattern + 1)
            }
            (Some(&piece), _) if piece == Piece::One || piece == Piece::Exactly(text[in_text]) => {
                (in_text + 1, in_pattern + 1)
            }
            (_, Some(places)) => places,
            (_, None) => return false,
        };
    }
    pattern[in_pattern..].iter().all(|piece| *piece == Piece::Many)
}

fn like_any(a: &Arguments<'_>, collation: Collation) -> Outcome {
    for pattern in a.array(1).iter().filter_map(Value::as_str) {
        if like(a, pattern, collation)? {
            return Ok(true.into());
        }
    }
    Ok((!a.array(1).iter().any(Value::is_null)).then_some(false).into())
}

/// The second argument as a regular expression.
fn compile(a: &Arguments<'_>, flags: &str) -> Result<Rc<Regex>, SqlError> {
    const KEPT: usize = 64;
    thread_local! {
        static COMPILED: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
    }
    let mut any_case = a.rules.collation.ignores_case;
    for flag in flags.chars().filter(|flag| *flag != 'g') {
        if !matches!(flag, 'i' | 'c') {
            return Err(SqlError::unsupported(format!("the flag `{flag}` of a regular expression")));
        }
        any_case = flag == 'i';
    }
    // PostgreSQL's dot takes line ends too.
    let source =
        format!("{}{}{}", if any_case { "(?i)" } else { "" }, if a.mysql() { "" } else { "(?s)" }, a.text(1));
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(regex) = compiled.get(&source) {
            return Ok(regex.clone());
        }
        let regex = RegexBuilder::new(&source).build().map(Rc::new).map_err(|_| {
            let message =
                format!("'{}' is not a regular expression, or looks around or refers back", a.text(1));
            SqlError::new(Condition::InvalidRegularExpression, message)
        })?;
        if compiled.len() == KEPT {
            compiled.clear();
        }
        compiled.insert(source, regex.clone());
        Ok(regex)
    })
}

fn matches(a: &Arguments<'_>, flags: &str) -> Result<bool, SqlError> {
    Ok(compile(a, flags)?.is_match(a.text(0)))
}

fn replace(a: &Arguments<'_>) -> Outcome {
    let (whole, marker) = (a.text(0), if a.mysql() { '$' } else { '\\' });
    let limit = if a.mysql() || a.text(3).contains('g') { usize::MAX } else { 1 };
    let (mut result, mut done) = (String::new(), 0);
    for groups in compile(a, a.text(3))?.captures_iter(whole).take(limit) {
        let found = groups.get_match();
        result.push_str(&whole[done..found.start()]);
        done = found.end();
        let mut chars = a.text(2).chars().peekable();
        while let Some(char) = chars.next() {
            match chars
                .next_if(|next| char == marker && (next.is_ascii_digit() || matches!(next, '&' | '\\')))
            {
                None | Some('\\') => result.push(char),
                Some(group) => {
                    result.push_str(
                        groups
                            .get(group.to_digit(10).unwrap_or(0) as usize)
                            .map_or("", |group| group.as_str()),
                    );
                }
            }
            check_length(result.len())?;
        }
    }
    Ok((result + &whole[done..]).into())
}
