//! Cuts a parsed statement down to what racelab understands.

use itertools::Itertools;
use sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use sqlparser::ast::{
    AlterTableOperation, CascadeOption, ColumnOption, CreateTable, CreateTableOptions, IndexType, ObjectType,
    SqlOption, Statement, Truncate, TruncateIdentityOption, UserDefinedTypeRepresentation,
};

use super::session::Session;
use super::{Result, parse_text};
use crate::script::sql_text;
use crate::source::{Diagnostic, Span};
use crate::sql::Dialect;

/// The options of a MySQL table that can change a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::schema) enum TableOption {
    AutoIncrement,
    CharacterSet,
    Collation,
}

impl TableOption {
    pub fn of(option: &SqlOption) -> Option<Self> {
        let SqlOption::KeyValue { key, .. } = option else { return None };
        match key.to_string().trim_start_matches("DEFAULT ") {
            "AUTO_INCREMENT" => Some(Self::AutoIncrement),
            "CHARSET" | "CHARACTER SET" => Some(Self::CharacterSet),
            "COLLATE" => Some(Self::Collation),
            _ => None,
        }
    }
}

/// The statements, usually one, that do all that matters of what `sql` does.
pub(super) fn essentials(mut sql: Statement, session: &Session, dialect: Dialect) -> Result<Vec<Statement>> {
    match &mut sql {
        Statement::CreateTable(table) => trim_table(table, session, dialect)?,
        // InnoDB makes a B-tree whatever it is asked for.
        Statement::CreateIndex(index) if dialect == Dialect::Mysql => {
            index.using = None;
            index.alter_options.clear();
        }
        Statement::CreateIndex(index)
            if index.unique && !matches!(index.using, None | Some(IndexType::BTree)) =>
        {
            return Err(Diagnostic::new("only a B-tree index can be unique"));
        }
        Statement::AlterTable(alter) if alter.table_type.is_none() && alter.location.is_none() => {
            alter.operations.retain_mut(trim_operation);
            if alter.operations.is_empty() {
                return Ok(Vec::new());
            }
        }
        Statement::Truncate(truncate) => return deletes(truncate, dialect),
        Statement::CreateType {
            representation: Some(UserDefinedTypeRepresentation::Enum { .. }), ..
        }
        | Statement::Drop {
            object_type: ObjectType::Table | ObjectType::Index | ObjectType::Sequence | ObjectType::Type,
            temporary: false,
            ..
        }
        | Statement::CreateIndex(_)
        | Statement::CreateSequence { .. }
        | Statement::AlterType(_)
        | Statement::AlterIndex { .. }
        | Statement::RenameTable(_)
        | Statement::Query(_)
        | Statement::Insert(_)
        | Statement::Update(_)
        | Statement::Delete(_) => {}
        Statement::CreateType { .. } => return Err(Diagnostic::unsupported("types other than enums")),
        other => {
            let words = other
                .to_string()
                .split(' ')
                .take(2)
                .take_while(|word| word.chars().all(|letter| letter.is_ascii_uppercase()))
                .join(" ");
            return Err(Diagnostic::unsupported(format_args!("`{words}` in a setup")));
        }
    }
    Ok(vec![sql])
}

fn trim_table(table: &mut CreateTable, session: &Session, dialect: Dialect) -> Result {
    if table.query.is_some() || table.like.is_some() {
        return Err(Diagnostic::unsupported("a table made from a query or from another table"));
    }
    let options = std::mem::replace(&mut table.table_options, CreateTableOptions::None);
    let (mut columns, constraints) =
        (std::mem::take(&mut table.columns), std::mem::take(&mut table.constraints));
    let plain = CreateTableBuilder::new(table.name.clone()).if_not_exists(table.if_not_exists);
    if *table != plain.clone().build() {
        return Err(Diagnostic::unsupported("this kind of table"));
    }
    for column in &mut columns {
        column.options.retain(|option| !is_comment(&option.option));
    }
    let options = match options {
        CreateTableOptions::Plain(options) if dialect == Dialect::Mysql => options,
        CreateTableOptions::Plain(_) => return Err(Dialect::Mysql.foreign("this kind of table option")),
        _ => Vec::new(),
    };
    *table = plain
        .columns(columns)
        .constraints(constraints)
        .table_options(mysql_options(options, session)?)
        .build();
    Ok(())
}

fn mysql_options(mut options: Vec<SqlOption>, session: &Session) -> Result<CreateTableOptions> {
    for option in &options {
        if let SqlOption::NamedParenthesizedList(list) = option
            && let Some(engine) =
                list.name.as_ref().filter(|engine| !engine.value.eq_ignore_ascii_case("InnoDB"))
        {
            return Err(Diagnostic::unsupported(format_args!("the {} engine", engine.value))
                .at(Span::from_sql(engine.span)));
        }
    }
    if !options.iter().filter_map(TableOption::of).any(|option| option != TableOption::AutoIncrement) {
        options.extend(session.database_options.iter().cloned());
    }
    options.retain(|option| TableOption::of(option).is_some());
    Ok(if options.is_empty() { CreateTableOptions::None } else { CreateTableOptions::Plain(options) })
}

/// Says whether the operation is worth keeping.
fn trim_operation(operation: &mut AlterTableOperation) -> bool {
    match operation {
        AlterTableOperation::AddColumn { column_def, .. } => {
            column_def.options.retain(|option| !is_comment(&option.option))
        }
        AlterTableOperation::ModifyColumn { options, .. }
        | AlterTableOperation::ChangeColumn { options, .. } => {
            options.retain(|option| !is_comment(option));
        }
        AlterTableOperation::Algorithm { .. }
        | AlterTableOperation::Lock { .. }
        | AlterTableOperation::OwnerTo { .. } => return false,
        _ => {}
    }
    true
}

fn is_comment(option: &ColumnOption) -> bool {
    matches!(option, ColumnOption::Comment(_))
}

fn deletes(truncate: &Truncate, dialect: Dialect) -> Result<Vec<Statement>> {
    if truncate.identity == Some(TruncateIdentityOption::Restart)
        || truncate.cascade == Some(CascadeOption::Cascade)
        || truncate.partitions.is_some()
    {
        return Err(Diagnostic::unsupported("TRUNCATE with options"));
    }
    let tables = truncate.table_names.iter().map(|table| sql_text(&table.name, dialect));
    let statements = tables.flat_map(|table| {
        let restart = (dialect == Dialect::Mysql).then(|| format!("ALTER TABLE {table} AUTO_INCREMENT = 1"));
        [format!("DELETE FROM {table}")].into_iter().chain(restart)
    });
    statements.map(|text| parse_text(text, dialect)).collect()
}
