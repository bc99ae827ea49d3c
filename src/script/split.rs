//! Finds the statements of a setup or a dump, as psql and mysql do, without reading them.

use std::ops::Range;

use super::lexer::{Class, Lexeme, Lexer, find, starts};
use crate::source::Snippet;
use crate::sql::Dialect;

#[derive(Clone, Debug)]
pub enum Piece {
    /// A statement, without its delimiter and the comments around it.
    Statement(Snippet),
    /// `COPY … FROM stdin`, and the lines that follow it up to `\.`, each with its line end.
    Copy { statement: Snippet, rows: Snippet },
    /// A line for the client, such as `\connect shop`. `DELIMITER` is obeyed, and so is not among the pieces.
    ClientCommand(Snippet),
}

/// A string or a comment that is never closed becomes part of the last statement.
pub fn split(snippet: &Snippet, dialect: Dialect) -> Vec<Piece> {
    let text = snippet.text.as_str();
    let (mut lexer, mut delimiter, mut pieces) = (Lexer::new(text, dialect), ";", Vec::new());
    while let Some(first) = lexer.clone().find(|lexeme| lexeme.class != Class::Comment) {
        let line = || text[first.start..line_end(text, first.start)].trim_end();
        if first.is("\\") {
            pieces.push(Piece::ClientCommand(snippet.slice(first.start..first.start + line().len())));
            lexer.position = line_end(text, first.start);
        } else if dialect == Dialect::Mysql && first.is("DELIMITER") {
            delimiter = line().split_whitespace().nth(1).unwrap_or(";");
            lexer.position = line_end(text, first.start);
        } else if let (range, outline) = statement(&mut lexer, text, delimiter, dialect)
            && !range.is_empty()
        {
            let statement = snippet.slice(range);
            pieces.push(if starts(&outline, "COPY") && find(&outline, "FROM STDIN").is_some() {
                Piece::Copy { statement, rows: snippet.slice(rows(&mut lexer, text)) }
            } else {
                Piece::Statement(statement)
            });
        }
    }
    pieces
}

/// The place of the statement that a text starts with.
pub(super) fn first_statement(text: &str, dialect: Dialect) -> Range<usize> {
    statement(&mut Lexer::new(text, dialect), text, ";", dialect).0
}

/// The offset past the line end that follows `offset`.
fn line_end(text: &str, offset: usize) -> usize {
    text[offset..].find('\n').map_or(text.len(), |length| offset + length + 1)
}

/// Moves past a statement and its delimiter. Returns its place, and its lexemes outside parentheses.
fn statement<'a>(
    lexer: &mut Lexer<'a>,
    text: &str,
    delimiter: &str,
    dialect: Dialect,
) -> (Range<usize>, Vec<Lexeme<'a>>) {
    let (mut range, mut outline, mut parentheses) = (None::<Range<usize>>, Vec::new(), 0_usize);
    let mut include = |part: Range<usize>| range.get_or_insert(part.clone()).end = part.end;
    while let Some(lexeme) = lexer.find(|lexeme| lexeme.class != Class::Comment) {
        if lexeme.is("\\") && dialect == Dialect::Postgres {
            lexer.position = lexeme.start;
            break;
        }
        // A delimiter such as `$$` can be the end of a word.
        let is_code = matches!(lexeme.class, Class::Word | Class::Symbol);
        let mut offsets = lexeme.range().take_while(|_| is_code);
        if let Some(end) = offsets.find(|&at| text.as_bytes()[at..].starts_with(delimiter.as_bytes()))
            && (delimiter != ";" || !is_in_body(&outline, parentheses))
        {
            if lexeme.start < end {
                include(lexeme.start..end);
            }
            lexer.position = end + delimiter.len();
            break;
        }
        include(lexeme.range());
        parentheses = (parentheses + usize::from(lexeme.is("("))).saturating_sub(lexeme.is(")").into());
        if parentheses == 0 && lexeme.class != Class::Directive {
            outline.push(lexeme);
        }
    }
    (range.unwrap_or_default(), outline)
}

/// Whether a statement has come to the body of a rule, a trigger or a routine, whose semicolons do not end it.
fn is_in_body(outline: &[Lexeme], parentheses: usize) -> bool {
    const KINDS: &str = "TRIGGER|FUNCTION|PROCEDURE|EVENT|TABLE|VIEW|INDEX|SEQUENCE|TYPE|SCHEMA";
    if starts(outline, "CREATE OR? REPLACE? RULE") {
        return parentheses > 0;
    }
    let kind = outline.iter().find(|lexeme| lexeme.is(KINDS));
    if !starts(outline, "CREATE") || !kind.is_some_and(|kind| kind.is("TRIGGER|FUNCTION|PROCEDURE|EVENT")) {
        return false;
    }
    let change = |at: usize| match &outline[at - 1..] {
        [before, ..] if before.is(".|@") => 0,
        rest if starts(rest, "END CASE") || starts(rest, "_ END IF|LOOP|WHILE|REPEAT|FOR") => 0,
        rest => i32::from(starts(rest, "_ BEGIN|CASE")) - i32::from(starts(rest, "_ END")),
    };
    (1..outline.len()).map(change).sum::<i32>() > 0
}

/// Moves past the rows of a `COPY`, which start on the next line, and returns their place.
fn rows(lexer: &mut Lexer, text: &str) -> Range<usize> {
    let start = line_end(text, lexer.position);
    let lines = text[start..].split_inclusive('\n').take_while(|line| line.trim_end() != "\\.");
    let end = start + lines.map(str::len).sum::<usize>();
    lexer.position = line_end(text, end);
    start..end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(text: &str, dialect: Dialect) -> Vec<String> {
        let shown = |piece| match piece {
            Piece::Statement(statement) => statement.text,
            Piece::Copy { statement, rows } => format!("{} <- {}", statement.text, rows.text),
            Piece::ClientCommand(line) => format!("client: {}", line.text),
        };
        split(&Snippet::detached(text), dialect).into_iter().map(shown).collect()
    }

    #[track_caller]
    fn stay_whole(statements: &[&str], dialect: Dialect) {
        assert_eq!(pieces(&statements.join(";\n"), dialect), statements);
    }

    #[test]
    fn semicolons_inside_postgres_statements_end_nothing() {
        let statements = [
            r"SELECT 'a;''b\', E'c\';', $$;$$, $x$ $$; $x$, a$$b, $1",
            "SELECT \";\" /* ; /* ; */ ; */ -- ;\n, 1",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END",
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
            "CREATE TRIGGER g AFTER INSERT ON t BEGIN UPDATE t SET n = NEW.end; END",
            "CREATE TABLE event (begin int)",
            "BEGIN",
            "SELECT (1",
            "SELECT 'never closed; ",
        ];
        stay_whole(&statements, Dialect::Postgres);
    }

    #[test]
    fn semicolons_inside_mysql_statements_end_nothing() {
        let statements = [
            "SELECT 'a\\';', \";\", `;` # ;\n, 1--1",
            "/*!40101 SET NAMES utf8 */",
            "CREATE DEFINER = me PROCEDURE p() BEGIN IF a THEN DO 1; END IF; CASE a WHEN 1 THEN DO 2; END CASE; END",
            "SELECT /*+ NO_ICP(t) */ 1",
        ];
        stay_whole(&statements, Dialect::Mysql);
    }

    #[test]
    fn a_delimiter_lasts_until_the_next() {
        let dump = "/*M!999999\\- enable the sandbox mode */\ndelimiter $$\r\nDO 1; END$$ DO 2 $$\nDELIMITER ;\nDO 3;;";
        assert_eq!(pieces(dump, Dialect::Mysql), ["DO 1; END", "DO 2", "DO 3"]);
    }

    #[test]
    fn rows_and_client_commands_are_no_sql() {
        let dump =
            "\\restrict k\n-- Data\nCOPY t (a) FROM stdin;\nit's;\n\\N\n\\.\nSELECT 1 \\gset\nSELECT 2";
        let expected = [
            "client: \\restrict k",
            "COPY t (a) FROM stdin <- it's;\n\\N\n",
            "SELECT 1",
            "client: \\gset",
            "SELECT 2",
        ];
        assert_eq!(pieces(dump, Dialect::Postgres), expected);
    }

    #[test]
    fn a_piece_knows_its_place_in_the_file() {
        let snippet = Snippet { text: "a; b c".to_owned(), file: 1, anchors: vec![(0, 10), (5, 20)] };
        let Piece::Statement(second) = &split(&snippet, Dialect::Postgres)[1] else { panic!("it is SQL") };
        assert_eq!([second.span(0..1), second.span(2..3)], [snippet.span(3..4), snippet.span(5..6)]);
    }
}
