//! A script as indented text that parses to the same script.

use itertools::Itertools;
use sqlparser::ast::Expr;

use super::text::{quote, sql_text};
use super::{DatabaseName, Kind, Pause, Statement};
use crate::sql::Dialect;

pub fn print(block: &[Statement], dialect: Dialect) -> String {
    let mut printer = Printer { text: String::new(), depth: 0, dialect };
    printer.block(block);
    printer.text
}

struct Printer {
    text: String,
    depth: usize,
    dialect: Dialect,
}

impl Printer {
    fn line(&mut self, line: &str) {
        self.text.extend(["  ".repeat(self.depth).as_str(), line, "\n"]);
    }

    fn block(&mut self, block: &[Statement]) {
        for statement in block {
            let last_line = self.statement(&statement.kind);
            self.line(&format!("{last_line};"));
        }
    }

    fn body(&mut self, head: &str, body: &[Statement]) {
        self.line(head);
        self.depth += 1;
        self.block(body);
        self.depth -= 1;
    }

    /// Prints all of a statement but its last line, and returns that line.
    fn statement(&mut self, kind: &Kind) -> String {
        let dialect = self.dialect;
        let text = |expr: &Expr| sql_text(expr, dialect);
        match kind {
            Kind::Sql(sql) => sql.to_text(dialect),
            Kind::Let { name, value } => format!("LET {name} = {}", text(value)),
            Kind::If { branches, otherwise } => {
                for (index, (condition, body)) in branches.iter().enumerate() {
                    let keyword = if index == 0 { "IF" } else { "ELSIF" };
                    self.body(&format!("{keyword} {} THEN", text(condition)), body);
                }
                if !otherwise.is_empty() {
                    self.body("ELSE", otherwise);
                }
                "END IF".to_owned()
            }
            Kind::While { condition, body } => {
                self.body(&format!("WHILE {} DO", text(condition)), body);
                "END WHILE".to_owned()
            }
            Kind::ForEach { query, body } => {
                self.body(&format!("FOR EACH {} DO", query.to_text(dialect)), body);
                "END FOR".to_owned()
            }
            Kind::Try { body, handlers } => {
                self.body("TRY", body);
                for handler in handlers {
                    let caught = handler.conditions.as_ref().map(|conditions| conditions.iter().join(", "));
                    self.body(
                        &format!("CATCH {} THEN", caught.as_deref().unwrap_or("others")),
                        &handler.body,
                    );
                }
                "END TRY".to_owned()
            }
            Kind::Break => "BREAK".to_owned(),
            Kind::Continue => "CONTINUE".to_owned(),
            Kind::Raise => "RAISE".to_owned(),
            Kind::Retry => "RETRY".to_owned(),
            Kind::Sleep(Pause::Written(delay)) => format!("SLEEP {delay}"),
            Kind::Sleep(Pause::Computed(delay)) => format!("SLEEP {}", text(delay)),
            Kind::Effect { name, value } => {
                let with = value.as_ref().map(|value| format!(" WITH {}", text(value))).unwrap_or_default();
                format!("EFFECT {}{with}", quote(name, '\'', dialect))
            }
            Kind::Return(None) => "RETURN".to_owned(),
            Kind::Return(Some(value)) => format!("RETURN {}", text(value)),
            Kind::Reject(reason) => format!("REJECT {}", text(reason)),
            Kind::Use(DatabaseName::Written(name)) => format!("USE {}", sql_text(name, dialect)),
            Kind::Use(DatabaseName::Computed(name)) => format!("USE {}", text(name)),
            Kind::Send { request, arguments } => {
                let mut arguments = arguments.iter().map(|(name, value)| format!("{name} = {}", text(value)));
                format!("SEND {}({})", sql_text(request, dialect), arguments.join(", "))
            }
        }
    }
}
