//! Syntax from elsewhere, which sqlparser would take although the server does not.

use sqlparser::ast::Statement;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{phrase_length, span_of};
use crate::source::{Diagnostic, Span};
use crate::sql::Dialect;

const NOT_IN_POSTGRES: &[(&str, &str)] = &[
    ("ON DUPLICATE KEY", "write `ON CONFLICT (key) DO UPDATE SET …`"),
    ("INSERT IGNORE", "write `INSERT … ON CONFLICT DO NOTHING`"),
    ("REPLACE INTO", "write `INSERT … ON CONFLICT (key) DO UPDATE SET …`"),
];

const NOT_IN_MYSQL: &[(&str, &str)] = &[
    ("ON CONFLICT", "write `ON DUPLICATE KEY UPDATE …` or `INSERT IGNORE`"),
    ("RETURNING", "read the row with a `SELECT` in the same transaction"),
    ("DISTINCT ON", "use `GROUP BY`"),
    ("ILIKE", "write `LIKE`, which ignores case there"),
    ("NULLS FIRST", "sort by `x IS NOT NULL` first"),
    ("NULLS LAST", "sort by `x IS NULL` first"),
];

/// The error for `what`, which belongs to the dialect that is not `dialect`.
pub(super) fn syntax(what: &str, dialect: Dialect, cure: &str) -> Diagnostic {
    let owner = match dialect {
        Dialect::Postgres => Dialect::Mysql,
        Dialect::Mysql => Dialect::Postgres,
    };
    let (theirs, ours) = (owner.product_name(), dialect.product_name());
    Diagnostic::new(format!("`{what}` is {theirs} syntax, and this scenario's model is {ours}"))
        .help(format!("{cure}, or set `model = \"{owner}\"` in [database]"))
}

/// The error for a parameter pasted from a query log.
pub(super) fn positional(token: &TokenWithSpan) -> Diagnostic {
    Diagnostic::new(format!("`{}` is a positional parameter, and racelab's have names", token.token))
        .at(Span::from_sql(token.span))
        .help("write a name such as `:id`, and give it a value in [params] or the request's `inputs`")
}

pub(super) fn check_tokens(tokens: &[TokenWithSpan], dialect: Dialect) -> Result<(), Diagnostic> {
    let phrases = match dialect {
        Dialect::Postgres => NOT_IN_POSTGRES,
        Dialect::Mysql => NOT_IN_MYSQL,
    };
    for (at, token) in tokens.iter().enumerate() {
        let refuse =
            |what, cure, length| Err(syntax(what, dialect, cure).at(span_of(&tokens[at..at + length])));
        match (&token.token, dialect) {
            (Token::Placeholder(name), _) if !name.starts_with(':') => return Err(positional(token)),
            (Token::Mod, _) if at > 0 && wants_operand(&tokens[at - 1].token) => {
                return Err(Diagnostic::new(
                    "`%` starts a Python driver's parameter, and racelab's look like `:id`",
                )
                .at(Span::from_sql(token.span))
                .help("write such a name, and give it a value in [params] or the request's `inputs`"));
            }
            (Token::Colon, _) => {
                return Err(Diagnostic::new("a `:` must be followed at once by a variable's name")
                    .at(Span::from_sql(token.span))
                    .help("for example `:id`"));
            }
            (Token::DoubleColon, Dialect::Mysql) => return refuse("::", "write `CAST(x AS type)`", 1),
            (symbol @ (Token::Char(_) | Token::CustomBinaryOperator(_)), Dialect::Postgres)
                if symbol.to_string().contains('`') =>
            {
                let message =
                    "backticks are MySQL syntax, and this scenario's model is PostgreSQL".to_owned();
                let error = syntax("`", dialect, "put names in double quotes").at(Span::from_sql(token.span));
                return Err(Diagnostic { message, ..error });
            }
            _ => {}
        }
        if let Some(length) = phrase_length(&tokens[at..], "UPDATE IGNORE") {
            let error = Diagnostic::unsupported("`UPDATE IGNORE`").at(span_of(&tokens[at..at + length]));
            return Err(error.help("put the `UPDATE` in `TRY … CATCH unique_violation THEN … END TRY;`"));
        }
        for (phrase, cure) in phrases {
            if let Some(length) = phrase_length(&tokens[at..], phrase) {
                return refuse(phrase, cure, length);
            }
        }
    }
    Ok(())
}

fn wants_operand(token: &Token) -> bool {
    use Token::{Comma, Eq, Gt, GtEq, LParen, Lt, LtEq, Minus, Neq, Plus};
    matches!(token, Comma | Eq | Gt | GtEq | LParen | Lt | LtEq | Minus | Neq | Plus)
}

pub(super) fn check_statement(statement: &Statement, dialect: Dialect) -> Result<(), Diagnostic> {
    const PICK_ROWS: &str = "pick the rows with `WHERE id IN (SELECT … ORDER BY … LIMIT n)`";
    let (what, cure) = match (statement, dialect) {
        (Statement::Update(update), Dialect::Postgres)
            if update.limit.is_some() || !update.order_by.is_empty() =>
        {
            ("UPDATE … ORDER BY … LIMIT", PICK_ROWS)
        }
        (Statement::Delete(delete), Dialect::Postgres)
            if delete.limit.is_some() || !delete.order_by.is_empty() =>
        {
            ("DELETE … ORDER BY … LIMIT", PICK_ROWS)
        }
        (Statement::Update(update), Dialect::Postgres) if !update.table.joins.is_empty() => {
            ("UPDATE … JOIN", "write `UPDATE … SET … FROM other WHERE …`")
        }
        (Statement::Insert(insert), Dialect::Postgres) if !insert.assignments.is_empty() => {
            ("INSERT … SET", "write `INSERT INTO t (columns) VALUES (…)`")
        }
        (Statement::Update(update), Dialect::Mysql) if update.from.is_some() => {
            ("UPDATE … FROM", "write `UPDATE t JOIN other ON … SET …`")
        }
        _ => return Ok(()),
    };
    Err(syntax(what, dialect, cure))
}
