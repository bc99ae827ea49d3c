//! What the words around a name tell of it, in SQL that has not been parsed.

use crate::script::lexer::{Class, Lexeme, starts};

/// The words after which a name is that of a table, or of something else that a database holds.
const BEFORE_OBJECT: &str = "FROM|JOIN|STRAIGHT_JOIN|INTO|UPDATE|TABLE|TABLES|VIEW|TRIGGER|FUNCTION|PROCEDURE|EVENT|\
                             SEQUENCE|EXISTS|REFERENCES|CALL|RENAME|TO|AS|TRUNCATE";

/// The words that can follow a table, and so are no alias.
const AFTER_TABLE: &str = "WHERE|GROUP|HAVING|WINDOW|ORDER|LIMIT|OFFSET|FETCH|FOR|UNION|INTERSECT|EXCEPT|JOIN|INNER|\
                           LEFT|RIGHT|FULL|CROSS|NATURAL|STRAIGHT_JOIN|ON|USING|RETURNING";

/// Whether the name at `at` is an item of a `FROM` list.
pub fn is_in_from(lexemes: &[Lexeme], at: usize) -> bool {
    let Some((previous, earlier)) = lexemes[..at].split_last() else { return false };
    let mut depth = 0;
    let mut own_level = earlier.iter().rev().filter(|lexeme| {
        depth += i32::from(lexeme.is(")")) - i32::from(lexeme.is("("));
        depth <= 0
    });
    let opens_list = |lexeme: &&Lexeme| lexeme.is("(|SELECT|FROM|BY|SET|RETURNING");
    previous.is("FROM|JOIN")
        || previous.is(",") && own_level.find(opens_list).is_some_and(|word| word.is("FROM"))
}

/// Whether an alias follows the table that ends at `at`.
pub fn has_alias(lexemes: &[Lexeme], at: usize) -> bool {
    let is_name =
        |next: &Lexeme| matches!(next.class, Class::Word | Class::QuotedName) && !next.is(AFTER_TABLE);
    lexemes.get(at + 1).is_some_and(is_name)
}

/// Whether the `a` of the `a.b` at `at` is a database, and not a table or an alias whose column `b` is.
pub fn is_database(lexemes: &[Lexeme], at: usize) -> bool {
    let name = lexemes[at].name();
    let is_table = |place: usize| {
        place != at + 2
            && !starts(&lexemes[place + 1..], ".")
            && lexemes[place].class != Class::Variable
            && lexemes[place].name() == name
    };
    starts(&lexemes[at..], "_ . _ .|(")
        || at > 0 && lexemes[at - 1].is(BEFORE_OBJECT)
        || is_in_from(lexemes, at)
        || !(lexemes[at].is("NEW|OLD") || (0..lexemes.len()).any(is_table))
}
