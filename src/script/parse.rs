//! The script's own statements, and the control flow around its SQL.

use itertools::Itertools;
use sqlparser::ast::{self, Expr, SetExpr};
use sqlparser::tokenizer::{Token, TokenWithSpan};
use strum::VariantNames;

use super::cursor::Cursor;
use super::syntax::{missing_semicolon, parse_tokens, starts_statement};
use super::tokens::{bare_word, is_one_of, phrase_length, span_of, tokenize_queries};
use super::{Block, DatabaseName, Handler, Kind, Pause, Sql, Statement, control, limits};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::{Condition, Dialect};

const DATA: &str = "SELECT INSERT UPDATE DELETE WITH VALUES REPLACE";
const SCHEMA_CHANGES: &str = "CREATE ALTER DROP TRUNCATE RENAME COMMENT GRANT REVOKE";
const UNMODELLED: &str =
    "CALL DO MERGE COPY EXPLAIN SHOW DECLARE FETCH EXECUTE LISTEN NOTIFY VACUUM ANALYZE XA RESET";
const OTHER_STATEMENTS: &str = "BEGIN START COMMIT ROLLBACK SAVEPOINT RELEASE SET LOCK UNLOCK LET IF ELSIF ELSE END \
                                WHILE FOR BREAK CONTINUE TRY CATCH RAISE SLEEP EFFECT RETURN REJECT RETRY USE SEND";
const BLOCK_ENDS: &str = "END ELSIF ELSEIF ELSE CATCH";

/// The first words of the statements that no list above has, and that some server takes.
const RARE_STATEMENTS: &str = "TABLE REFRESH REINDEX CLUSTER MOVE CLOSE PREPARE DEALLOCATE UNLISTEN DISCARD OPTIMIZE REPAIR \
                               CHECK CHECKSUM HANDLER SIGNAL DESCRIBE PRAGMA ATTACH DETACH LOAD FLUSH KILL LOCK SET";

pub fn parse(snippet: &Snippet, dialect: Dialect) -> Result<Block, Diagnostic> {
    whole(Cursor::new(&tokenize_queries(snippet, dialect)?, dialect))
}

/// Reads only the control flow and the statements that steer transactions. All other SQL stays as it was written.
pub fn parse_opaque(snippet: &Snippet, dialect: Dialect) -> Result<Block, Diagnostic> {
    let tokens = tokenize_queries(snippet, dialect)?;
    let mut cursor = Cursor::new(&tokens, dialect);
    cursor.opaque_text = Some(snippet);
    whole(cursor)
}

fn whole(mut cursor: Cursor) -> Result<Block, Diagnostic> {
    let script = block(&mut cursor, Within::default())?;
    match cursor.peek() {
        Token::EOF => Ok(script),
        stray => Err(Diagnostic::new(format!("this `{stray}` belongs to no open block"))
            .at(cursor.next_span())
            .help("remove it, or look for an `END` that comes too early")),
    }
}

/// The kinds of block that enclose a statement.
#[derive(Clone, Copy, Default)]
struct Within {
    depth: usize,
    a_loop: bool,
    a_catch: bool,
}

fn block(cursor: &mut Cursor, within: Within) -> Result<Block, Diagnostic> {
    if within.depth > limits::NESTING {
        return Err(limits::too_deep().at(cursor.next_span()));
    }
    let mut block = Block::new();
    loop {
        while cursor.eat_token(&Token::SemiColon) {}
        // Outside any block, a bare `END` is PostgreSQL's other name for `COMMIT`.
        let commits = within.depth == 0
            && cursor.dialect == Dialect::Postgres
            && cursor.at_one_of("END")
            && !is_one_of(cursor.peek_ahead(1), "IF WHILE FOR TRY LOOP");
        if cursor.at_end_of_statement() || cursor.at_one_of(BLOCK_ENDS) && !commits {
            return Ok(block);
        }
        block.push(statement(cursor, within)?);
        cursor.end_statement()?;
    }
}

fn statement(cursor: &mut Cursor, within: Within) -> Result<Statement, Diagnostic> {
    let start = cursor.position;
    let inside = Within { depth: within.depth + 1, ..within };
    if cursor.eat("IF") {
        conditional(cursor, start, inside)
    } else if cursor.eat("WHILE") {
        let condition = cursor.expr()?;
        let (body, span) = loop_body(cursor, start, inside, "WHILE")?;
        Ok(Statement { kind: Kind::While { condition, body }, span })
    } else if cursor.eat("FOR") {
        cursor.expect("EACH")?;
        let query = loop_query(cursor)?;
        let (body, span) = loop_body(cursor, start, inside, "FOR")?;
        Ok(Statement { kind: Kind::ForEach { query, body }, span })
    } else if cursor.eat("TRY") {
        attempt(cursor, start, inside)
    } else {
        let kind = simple(cursor, within).map_err(|error| error.at(cursor.span_since(start)))?;
        Ok(Statement { kind, span: cursor.span_since(start) })
    }
}

fn conditional(cursor: &mut Cursor, start: usize, inside: Within) -> Result<Statement, Diagnostic> {
    let mut branches = Vec::new();
    let mut span = None;
    while branches.is_empty() || cursor.eat_one_of("ELSIF ELSEIF") {
        let condition = cursor.expr()?;
        cursor.expect("THEN")?;
        span = span.or(cursor.span_since(start));
        branches.push((*condition, block(cursor, inside)?));
    }
    let otherwise = if cursor.eat("ELSE") { block(cursor, inside)? } else { Block::new() };
    close(cursor, "IF", span).map_err(|error| match otherwise.first() {
        Some(Statement { kind: Kind::If { .. }, .. }) => {
            error.help("`ELSE IF` opens a second `IF`, which needs its own `END IF;`: write `ELSIF`")
        }
        _ => error,
    })?;
    Ok(Statement { kind: Kind::If { branches, otherwise }, span })
}

fn loop_body(
    cursor: &mut Cursor,
    start: usize,
    inside: Within,
    keyword: &str,
) -> Result<(Block, Option<Span>), Diagnostic> {
    cursor.expect("DO")?;
    let head = cursor.span_since(start);
    let body = block(cursor, Within { a_loop: true, ..inside })?;
    close(cursor, keyword, head)?;
    Ok((body, head))
}

fn loop_query(cursor: &mut Cursor) -> Result<Sql, Diagnostic> {
    if !at_data(cursor) && !at_opaque(cursor) {
        return Err(cursor.expected("a query").help("write `FOR EACH SELECT … DO … END FOR;`"));
    }
    let tokens = cursor.rest_of_statement();
    // Each `ON CONFLICT` has a `DO` of its own.
    let mut upserts = 0;
    let end = (0..tokens.len()).find(|&at| {
        upserts += i32::from(phrase_length(&tokens[at..], "ON CONFLICT").is_some());
        upserts -= i32::from(is_one_of(&tokens[at].token, "DO"));
        upserts < 0
    });
    let Some(end) = end else {
        return Err(Diagnostic::new("missing `DO` after the query of `FOR EACH`")
            .at(span_of(tokens))
            .help("write `FOR EACH SELECT … DO … END FOR;`, with no semicolon before `DO`"));
    };
    if let Some(query) = cursor.opaque(Some(end)) {
        return Ok(Sql::Opaque(query));
    }
    let query = data(cursor, &tokens[..end])?;
    if !returns_rows(&query) {
        return Err(Diagnostic::new("`FOR EACH` needs a statement that returns rows")
            .at(span_of(&tokens[..end]))
            .help("use a `SELECT`, or add `RETURNING`"));
    }
    Ok(Sql::Data(query))
}

fn returns_rows(statement: &ast::Statement) -> bool {
    match statement {
        ast::Statement::Insert(insert) => insert.returning.is_some(),
        ast::Statement::Update(update) => update.returning.is_some(),
        ast::Statement::Delete(delete) => delete.returning.is_some(),
        ast::Statement::Query(query) => match &*query.body {
            SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) => returns_rows(write),
            _ => true,
        },
        _ => false,
    }
}

fn attempt(cursor: &mut Cursor, start: usize, inside: Within) -> Result<Statement, Diagnostic> {
    let span = cursor.span_since(start);
    let body = block(cursor, inside)?;
    let mut handlers = Vec::new();
    while cursor.eat("CATCH") {
        let conditions = cursor.list(condition)?.into_iter().collect();
        cursor.expect("THEN")?;
        handlers.push(Handler { conditions, body: block(cursor, Within { a_catch: true, ..inside })? });
    }
    close(cursor, "TRY", span)?;
    if handlers.is_empty() {
        let error = Diagnostic::new("this `TRY` has no `CATCH`").at(span);
        return Err(error.help("add one before `END TRY`, such as `CATCH unique_violation THEN …`"));
    }
    Ok(Statement { kind: Kind::Try { body, handlers }, span })
}

/// The error conditions of a `CATCH`, or `None` for `others`.
fn condition(cursor: &mut Cursor) -> Result<Option<Condition>, Diagnostic> {
    const WHAT: &str = "a condition such as `unique_violation`, or `others`";
    if cursor.at_one_of("THEN") {
        return Err(cursor.expected(WHAT));
    }
    if cursor.eat("OTHERS") {
        return Ok(None);
    }
    let name = cursor.ident(WHAT)?;
    name.value.parse().map(Some).map_err(|_| {
        let known = || Condition::VARIANTS.iter().chain(&["others"]);
        let mut error = Diagnostic::unknown("condition", &name.value, known()).at(Span::from_sql(name.span));
        error.help.get_or_insert_with(|| format!("expected one of `{}`", known().join("`, `")));
        error
    })
}

fn close(cursor: &mut Cursor, keyword: &str, head: Option<Span>) -> Result<(), Diagnostic> {
    if cursor.eat(&format!("END {keyword}")) {
        return Ok(());
    }
    let cure = match cursor.rest_of_statement() {
        [] => format!("add `END {keyword};` after its last statement"),
        next => {
            let words = if cursor.at_one_of("END") { 2 } else { 1 };
            format!("expected `END {keyword};` before or in place of `{}`", next.iter().take(words).join(" "))
        }
    };
    Err(Diagnostic::new(format!("this `{keyword}` has no `END {keyword}`")).at(head).help(cure))
}

/// A statement without a body.
fn simple(cursor: &mut Cursor, within: Within) -> Result<Kind, Diagnostic> {
    if at_opaque(cursor) {
        refuse_missing_semicolon(cursor.rest_of_statement())?;
        return Ok(Kind::Sql(Sql::Opaque(cursor.opaque(None).expect("the cursor has the text"))));
    }
    if at_data(cursor) {
        return Ok(Kind::Sql(Sql::Data(data(cursor, cursor.rest_of_statement())?)));
    }
    if let Some(sql) = control::parse(cursor)? {
        return Ok(Kind::Sql(sql));
    }
    let keyword = cursor.ident("a statement")?;
    let word = keyword.to_string().to_uppercase();
    Ok(match word.as_str() {
        "LET" => {
            let (name, value) = assignment(cursor)?;
            Kind::Let { name, value: Box::new(value) }
        }
        "BREAK" | "CONTINUE" if !within.a_loop => {
            return Err(Diagnostic::new(format!("`{word}` is outside any loop"))
                .help("it belongs in `WHILE` or `FOR EACH`; `RETURN;` ends the script"));
        }
        "RAISE" if !within.a_catch => {
            return Err(Diagnostic::new("`RAISE` is outside any `CATCH`")
                .help("it throws a caught error on; `REJECT 'why';` turns a request down"));
        }
        "BREAK" => Kind::Break,
        "CONTINUE" => Kind::Continue,
        "RAISE" => Kind::Raise,
        "RETRY" => Kind::Retry,
        "SLEEP" => Kind::Sleep(pause(cursor)?),
        "EFFECT" => effect(cursor)?,
        "RETURN" => Kind::Return(if at_expr(cursor) { Some(cursor.expr()?) } else { None }),
        "REJECT" if at_expr(cursor) => Kind::Reject(cursor.expr()?),
        "REJECT" => return Err(Diagnostic::new("`REJECT` needs a reason").help("write `REJECT 'sold out';`")),
        "USE" => Kind::Use(database(cursor)?),
        "SEND" => send(cursor)?,
        _ => return Err(not_a_statement(&word, &keyword)),
    })
}

fn not_a_statement(word: &str, written: &ast::Ident) -> Diagnostic {
    if SCHEMA_CHANGES.split(' ').contains(&word) {
        Diagnostic::unsupported(format!("`{word}` in a script"))
    } else if UNMODELLED.split(' ').contains(&word) {
        Diagnostic::unsupported(format!("`{word}` statements"))
    } else {
        Diagnostic::unknown(
            "statement",
            &written.to_string(),
            DATA.split(' ').chain(OTHER_STATEMENTS.split(' ')),
        )
    }
}

/// Whether the next statement goes to the server unread. A session has to follow those that steer its transactions.
fn at_opaque(cursor: &Cursor) -> bool {
    const FOLLOWED_SETTINGS: &str = "TRANSACTION CHARACTERISTICS lock_timeout innodb_lock_wait_timeout autocommit \
                                     @@innodb_lock_wait_timeout @@autocommit";
    let mut words = cursor.rest_of_statement().iter().take(4);
    let is_followed = cursor.at_one_of("XA")
        || cursor.at_one_of("SET PREPARE") && words.any(|next| is_one_of(&next.token, FOLLOWED_SETTINGS));
    let is_sql = [SCHEMA_CHANGES, UNMODELLED, RARE_STATEMENTS].iter().any(|words| cursor.at_one_of(words));
    cursor.is_opaque() && !is_followed && (is_sql || at_data(cursor))
}

/// A server would take a `COMMIT` that lacks the semicolon before it for an alias.
fn refuse_missing_semicolon(statement: &[TokenWithSpan]) -> Result<(), Diagnostic> {
    match statement {
        [.., last, next]
            if is_one_of(&next.token, "BEGIN COMMIT ROLLBACK RETURN RETRY BREAK CONTINUE RAISE")
                && !is_one_of(&last.token, "AS BY SELECT RETURNING WHERE AND OR NOT")
                && !matches!(last.token, Token::Period | Token::Comma | Token::Eq) =>
        {
            Err(missing_semicolon(last, next))
        }
        _ => Ok(()),
    }
}

fn at_data(cursor: &Cursor) -> bool {
    cursor.at_one_of(DATA) || *cursor.peek() == Token::LParen
}

/// Whether an expression follows, and not the next statement. `IF(…)` is a function on MySQL.
fn at_expr(cursor: &Cursor) -> bool {
    let is_call = *cursor.peek_ahead(1) == Token::LParen;
    !cursor.at_end_of_statement() && (is_call || !starts_statement(cursor.peek()))
}

fn data(cursor: &mut Cursor, tokens: &[TokenWithSpan]) -> Result<Box<ast::Statement>, Diagnostic> {
    cursor.position += tokens.len();
    parse_tokens(tokens.to_vec(), cursor.dialect).map(Box::new)
}

/// `name = value`, where the name may have its colon.
fn assignment(cursor: &mut Cursor) -> Result<(String, Expr), Diagnostic> {
    let name = match cursor.peek() {
        Token::Placeholder(name) => name.strip_prefix(':'),
        other => bare_word(other),
    };
    let name = name.ok_or_else(|| cursor.expected("a variable's name"))?.to_lowercase();
    cursor.position += 1;
    if !cursor.eat_token(&Token::Assignment) {
        cursor.expect_token(&Token::Eq)?;
    }
    Ok((name, *cursor.expr()?))
}

fn pause(cursor: &mut Cursor) -> Result<Pause, Diagnostic> {
    let rest = cursor.rest_of_statement();
    let written = rest.split(|next| starts_statement(&next.token)).next().unwrap_or_default();
    // `5s` is one word on MySQL, and a number and a word on PostgreSQL.
    let is_plain = |next: &TokenWithSpan| matches!(next.token, Token::Number(..) | Token::Word(_));
    let text = match written {
        [TokenWithSpan { token: Token::SingleQuotedString(text), .. }] => text.clone(),
        [] => return Err(cursor.expected("a duration such as `5s`")),
        _ if cursor.at_one_of("UNIFORM EXPONENTIAL NORMAL") || written.iter().all(is_plain) => {
            written.iter().join(" ")
        }
        _ => return cursor.expr().map(Pause::Computed),
    };
    cursor.position += written.len();
    text.parse().map(Pause::Written).map_err(|message| Diagnostic::new(message).at(span_of(written)))
}

fn effect(cursor: &mut Cursor) -> Result<Kind, Diagnostic> {
    let (Token::SingleQuotedString(name) | Token::DoubleQuotedString(name)) = cursor.peek() else {
        return Err(cursor.expected("a name in single quotes").help("write `EFFECT 'mail' WITH :id;`"));
    };
    cursor.position += 1;
    let value = if cursor.eat("WITH") { Some(cursor.expr()?) } else { None };
    Ok(Kind::Effect { name: name.clone(), value })
}

fn database(cursor: &mut Cursor) -> Result<DatabaseName, Diagnostic> {
    let is_name = matches!(cursor.peek(), Token::Word(_)) && *cursor.peek_ahead(1) != Token::LParen;
    if is_name && !cursor.at_one_of("CASE") {
        cursor.ident("a database").map(DatabaseName::Written)
    } else {
        cursor.expr().map(DatabaseName::Computed)
    }
}

fn send(cursor: &mut Cursor) -> Result<Kind, Diagnostic> {
    let request = cursor.ident("the name of a request")?;
    let mut arguments = Vec::new();
    if cursor.eat_token(&Token::LParen) && !cursor.eat_token(&Token::RParen) {
        arguments = cursor.list(assignment)?;
        cursor.expect_token(&Token::RParen)?;
    }
    if let Some(name) = arguments.iter().map(|(name, _)| name).duplicates().next() {
        return Err(Diagnostic::new(format!("`{name}` is sent twice")).help("give each argument once"));
    }
    Ok(Kind::Send { request, arguments })
}
