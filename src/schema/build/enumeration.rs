//! PostgreSQL's enum types.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{self, AlterType, AlterTypeAddValuePosition, AlterTypeOperation, Ident, ObjectName};

use super::definition::Fill;
use super::formula::Formula;
use super::{Builder, Result, already_exists, place_of};
use crate::schema::lookup::{local_name, resolve};
use crate::schema::{EnumType, Identity};
use crate::source::Diagnostic;
use crate::sql::{Type, traverse};

impl Builder<'_> {
    pub(super) fn create_enum(&mut self, name: &ObjectName, labels: &[Ident]) -> Result {
        let name = self.new_enum_name(local_name(name, self.dialect)?)?;
        if let Some(repeated) = labels.iter().duplicates_by(|label| &label.value).next() {
            return Err(already_exists(repeated));
        }
        let labels = labels.iter().map(|label| label.value.clone()).collect();
        let identity = self.new_identity();
        self.catalog.enums.push(EnumType { identity, name, labels });
        Ok(())
    }

    pub(super) fn alter_enum(&mut self, alter: &AlterType) -> Result {
        let place = self.enum_named(&alter.name)?;
        let mut altered = self.catalog.enums[place].clone();
        let labels = &mut altered.labels;
        let find = |labels: &[String], label: &Ident| {
            let place = labels.iter().position(|known| *known == label.value);
            place.ok_or_else(|| Diagnostic::unknown("label", &label.value, labels).at(place_of(label)))
        };
        match &alter.operation {
            AlterTypeOperation::Rename(rename) => altered.name = self.new_enum_name(&rename.new_name)?,
            AlterTypeOperation::AddValue(add) if labels.contains(&add.value.value) => {
                return if add.if_not_exists { Ok(()) } else { Err(already_exists(&add.value)) };
            }
            AlterTypeOperation::AddValue(add) => {
                let at = match &add.position {
                    Some(AlterTypeAddValuePosition::Before(next)) => find(labels, next)?,
                    Some(AlterTypeAddValuePosition::After(previous)) => find(labels, previous)? + 1,
                    None => labels.len(),
                };
                labels.insert(at, add.value.value.clone());
            }
            AlterTypeOperation::RenameValue(rename) if labels.contains(&rename.to.value) => {
                return Err(already_exists(&rename.to));
            }
            AlterTypeOperation::RenameValue(rename) => {
                let at = find(labels, &rename.from)?;
                labels[at].clone_from(&rename.to.value);
                self.rename_label(altered.identity, &rename.from, &rename.to.value)?;
            }
        }
        self.refresh_users_of(altered.identity);
        self.catalog.enums[place] = altered;
        Ok(())
    }

    /// The server holds labels by number, so its expressions follow a renaming. Here they are text,
    /// and only in the default of such a column is that text surely a label.
    fn rename_label(&mut self, enumeration: Identity, from: &Ident, to: &str) -> Result {
        let is_label = |sql: &ast::Expr| matches!(sql, ast::Expr::Value(value) if value.clone().into_string().as_ref() == Some(&from.value));
        for table in self.catalog.definitions.tables.iter_mut().filter(|table| table.uses(enumeration)) {
            let mut typed = vec![enumeration];
            for column in table.columns.iter_mut().filter(|column| column.ty.user_type == Some(enumeration)) {
                typed.push(column.identity);
                if let Fill::Default(default) = &mut column.fill {
                    let _ = traverse::expressions_mut(&mut default.sql, |sql| {
                        if is_label(sql) {
                            *sql = ast::Expr::value(ast::Value::SingleQuotedString(to.to_owned()));
                        }
                        ControlFlow::<()>::Continue(())
                    });
                }
            }
            let names_it = |formula: &Formula| {
                let found = |sql: &ast::Expr| {
                    if is_label(sql) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                };
                typed.iter().any(|&target| formula.uses(target))
                    && traverse::expressions(&formula.sql, found).is_break()
            };
            if table.formulas().any(names_it) {
                return Err(Diagnostic::unsupported(format_args!(
                    "renaming a label that a rule of `{}` names",
                    table.name
                ))
                .at(place_of(from))
                .help("create the type with its final labels"));
            }
        }
        Ok(())
    }

    pub(super) fn enum_named(&self, name: &ObjectName) -> Result<usize> {
        resolve(
            "type",
            local_name(name, self.dialect)?,
            self.catalog.enums.iter().map(|known| &known.name),
            self.dialect,
        )
    }

    pub(super) fn enum_type(&self, identity: Identity) -> Option<Type> {
        self.catalog.enums.iter().find(|known| known.identity == identity).map(EnumType::ty)
    }

    fn new_enum_name(&self, ident: &Ident) -> Result<String> {
        match self.catalog.enumeration(ident) {
            Some(_) => Err(already_exists(ident)),
            None => Ok(self.dialect.name_of(ident)),
        }
    }
}
