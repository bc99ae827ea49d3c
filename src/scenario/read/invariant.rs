//! `[invariant.NAME]`: what must hold of the data.

use super::{request, violations};
use crate::scenario::node::Node;
use crate::scenario::{Claim, Invariant};
use crate::script::{self, Opaque};
use crate::source::Diagnostic;
use crate::sql::Dialect;

pub fn read(section: &Node, dialect: Dialect, is_opaque: bool) -> Result<Vec<Invariant>, Diagnostic> {
    section.entries()?.into_iter().map(|table| invariant(table, dialect, is_opaque)).collect()
}

fn invariant(table: &Node, dialect: Dialect, is_opaque: bool) -> Result<Invariant, Diagnostic> {
    if table.text().is_ok() {
        let help = "give each invariant a named table, such as [invariant.paid_once], with `assert` in it";
        return Err(table.must_be("a table").help(help));
    }
    table.allow_only(&[&["assert", "no_rows", "at"]])?;
    if table.key.trim().is_empty() || violations(&[]).contains(&table.key.as_str()) {
        let error = table.key_error("has a reserved name");
        return Err(error.help("racelab reports `lost_update`, `stuck` and errors under their own names"));
    }
    let (claim, node) = match (table.get("assert"), table.get("no_rows")) {
        (Some(node), None) | (None, Some(node)) if is_opaque && node.text().is_ok() => {
            let is_assertion = node.key == "assert";
            (Claim::Opaque { query: Opaque::query(node.sql()?, is_assertion, dialect)?, is_assertion }, node)
        }
        (Some(node), None) => (Claim::Assert(Box::new(request::expression(node, dialect)?)), node),
        (None, Some(node)) => (Claim::NoRows(script::parse_query(node.sql()?, dialect)?.into()), node),
        (Some(_), Some(node)) => {
            return Err(node.key_error("cannot stand beside `assert`").help("make two invariants"));
        }
        (None, None) => return Err(table.key_error("needs `assert` or `no_rows`")),
    };
    let at = table.read("at", |node| node.word("moment"))?.unwrap_or_default();
    Ok(Invariant { name: table.key.clone(), claim, at, span: node.span })
}
