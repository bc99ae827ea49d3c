//! Defining and altering columns.

use std::cell::Cell;

use sqlparser::ast::{
    self, AlterColumnOperation, CharacterLength, ColumnDef, ColumnOption, ColumnOptionDef, DataType,
    GeneratedAs, Ident, MySQLColumnPosition, ObjectName, SequenceOptions, TableConstraint,
};

use super::definition::{ColumnDefinition, ColumnType, Fill};
use super::{Builder, Result, already_exists, place_of};
use crate::schema::lookup::local_name;
use crate::schema::{ColumnId, Identity, Reach, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, Type};

impl ColumnType {
    /// The n of `char(n)` and `varchar(n)`.
    pub fn length(&self) -> Option<u64> {
        match self.sql {
            DataType::Char(Some(CharacterLength::IntegerLength { length, .. }))
            | DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => Some(length),
            _ => None,
        }
    }
}

impl Builder<'_> {
    pub(super) fn type_of(&self, ty: &ColumnType) -> Result<Type> {
        let plain = Type::from_sql(&ty.sql, self.dialect, &|_| self.enum_type(ty.user_type?))?;
        match &ty.collation {
            Some(collation) => plain.with_collation(collation),
            None => Ok(plain),
        }
    }

    fn column_type(&self, table: TableId, sql: &DataType, options: &[ColumnOptionDef]) -> Result<ColumnType> {
        let sql = serial_type(sql, self.dialect).unwrap_or_else(|| sql.clone());
        let user_type = Cell::new(None);
        Type::from_sql(&sql, self.dialect, &|name| {
            let found = self.catalog.enumeration(name)?;
            user_type.set(Some(found.identity));
            Some(found.ty())
        })?;
        let (mut collation, mut character_set) = (None, None);
        for option in options {
            match &option.option {
                ColumnOption::Collation(name) => collation = Some(self.word(name)?),
                ColumnOption::CharacterSet(name) => {
                    character_set = Some(default_collation(&self.word(name)?))
                }
                _ => {}
            }
        }
        let inherited = self.table(table).collation.clone();
        let ty = ColumnType {
            sql,
            collation: collation.or(character_set).or(inherited),
            user_type: user_type.get(),
        };
        self.type_of(&ty).map(|_| ty)
    }

    fn word(&self, name: &ObjectName) -> Result<String> {
        Ok(local_name(name, self.dialect)?.value.clone())
    }

    /// Adds a column's name and type alone: its expressions may read columns that come later.
    pub(super) fn declare_column(
        &mut self,
        table: TableId,
        sql: &ColumnDef,
        identity: Identity,
        place: ColumnId,
    ) -> Result {
        let name = self.new_column_name(table, &sql.name)?;
        let ty = self.column_type(table, &sql.data_type, &sql.options);
        let ty = self.tolerate(ty.map_err(|error| error.at(place_of(&sql.name))))?.unwrap_or_else(|error| {
            let table = self.table(table).identity;
            let omissions = &mut self.catalog.omissions;
            omissions.add(&error, None, Reach::Column(table, identity));
            if omissions.fills_in(&sql.data_type.to_string()) {
                omissions.add(&error, None, Reach::Default(table, identity));
            }
            // Text holds whatever the setup gives it.
            ColumnType { sql: DataType::Text, collation: None, user_type: None }
        });
        let column =
            ColumnDefinition { identity, name, ty, not_null: false, fill: Fill::Null, on_update: None };
        self.edit(table).columns.insert(place, column);
        Ok(())
    }

    /// Gives a declared column its options, and returns the options that are constraints of the table.
    pub(super) fn complete_column(
        &mut self,
        table: TableId,
        sql: &ColumnDef,
    ) -> Result<Vec<TableConstraint>> {
        let place = self.table(table).column(&sql.name, self.dialect)?;
        let mut constraints: Vec<_> =
            sql.options.iter().filter_map(|option| as_constraint(&sql.name, option)).collect();
        if serial_type(&sql.data_type, self.dialect).is_some() {
            let sequence = self.counter(table, place, None, &[])?;
            let fill = match self.dialect {
                Dialect::Postgres => Fill::Serial(sequence),
                Dialect::Mysql => {
                    constraints.push(unique(&sql.name));
                    Fill::AutoIncrement(sequence)
                }
            };
            self.set_fill(table, place, fill)?;
        }
        for option in &sql.options {
            self.apply_option(table, place, &option.option).map_err(|error| error.at(place_of(&sql.name)))?;
        }
        Ok(constraints)
    }

    fn apply_option(&mut self, table: TableId, place: ColumnId, option: &ColumnOption) -> Result {
        match option {
            ColumnOption::NotNull => self.edit(table).columns[place].not_null = true,
            ColumnOption::Default(sql) => {
                let fill = self.default_fill(table, place, sql)?;
                fill.map(|fill| self.set_fill(table, place, fill)).transpose()?;
            }
            ColumnOption::OnUpdate(sql) => {
                self.edit(table).columns[place].on_update = Some(self.default_formula(table, sql)?)
            }
            ColumnOption::Generated { generation_expr: Some(sql), .. } => {
                match self.tolerate(self.pure_formula(table, sql, "a generated column"))? {
                    Ok(formula) => self.set_fill(table, place, Fill::Generated(formula))?,
                    Err(error) => {
                        let reach = Reach::Column(
                            self.table(table).identity,
                            self.table(table).columns[place].identity,
                        );
                        self.catalog.omissions.add(&error, None, reach);
                    }
                }
            }
            ColumnOption::Generated { generated_as, sequence_options, .. } => {
                let options = sequence_options.as_deref().unwrap_or_default();
                self.add_identity(table, place, *generated_as == GeneratedAs::Always, None, options)?;
            }
            // `AUTO_INCREMENT` is the only such option in these dialects. Its counter goes on counting after a `MODIFY`.
            ColumnOption::DialectSpecific(_) => {
                let owner = Some(self.table(table).columns[place].identity);
                let sequence =
                    match self.catalog.definitions.sequences.iter().find(|known| known.owner == owner) {
                        Some(known) => known.identity,
                        None => self.counter(table, place, None, &[])?,
                    };
                self.set_fill(table, place, Fill::AutoIncrement(sequence))?;
            }
            ColumnOption::ForeignKey(key) if self.dialect == Dialect::Mysql => {
                let column = &self.table(table).columns[place].name;
                return Err(Diagnostic::new("MySQL 8.4 ignores a REFERENCES in a column's definition")
                    .at(Span::of(&key.foreign_table))
                    .help(format!(
                        "remove it, or write `FOREIGN KEY ({column}) REFERENCES {} (…)` after the columns",
                        key.foreign_table
                    )));
            }
            ColumnOption::Null
            | ColumnOption::Comment(_)
            | ColumnOption::Collation(_)
            | ColumnOption::CharacterSet(_)
            | ColumnOption::PrimaryKey(_)
            | ColumnOption::Unique(_)
            | ColumnOption::ForeignKey(_)
            | ColumnOption::Check(_) => {}
            other => return Err(Diagnostic::unsupported(format_args!("the column option `{other}`"))),
        }
        Ok(())
    }

    /// A column's default, unless it is left out.
    fn default_fill(&mut self, table: TableId, place: ColumnId, sql: &ast::Expr) -> Result<Option<Fill>> {
        let reach = Reach::Default(self.table(table).identity, self.table(table).columns[place].identity);
        let formula = self.tolerate(self.default_formula(table, sql))?;
        Ok(formula.map(Fill::Default).map_err(|error| self.catalog.omissions.add(&error, None, reach)).ok())
    }

    fn set_fill(&mut self, table: TableId, place: ColumnId, fill: Fill) -> Result {
        let column = &mut self.edit(table).columns[place];
        if column.fill != Fill::Null {
            return Err(Diagnostic::new(format!(
                "`{}` already has a default or a generated value",
                column.name
            )));
        }
        column.not_null |= fill.formula().is_none();
        column.fill = fill;
        Ok(())
    }

    /// A new sequence that belongs to a column.
    fn counter(
        &mut self,
        table: TableId,
        place: ColumnId,
        name: Option<&Ident>,
        options: &[SequenceOptions],
    ) -> Result<Identity> {
        let column = &self.table(table).columns[place];
        let name = name.map_or_else(
            || Ok(self.sequence_name(table, &column.name)),
            |name| self.new_relation_name(name),
        )?;
        self.add_sequence(name, Some(column.identity), options)
    }

    pub(super) fn add_identity(
        &mut self,
        table: TableId,
        place: ColumnId,
        always: bool,
        name: Option<&Ident>,
        options: &[SequenceOptions],
    ) -> Result {
        let sequence = self.counter(table, place, name, options)?;
        self.set_fill(table, place, Fill::Identity { sequence, always })
    }

    pub(super) fn add_column(
        &mut self,
        table: TableId,
        sql: &ColumnDef,
        identity: Identity,
        position: Option<&MySQLColumnPosition>,
        otherwise: ColumnId,
    ) -> Result {
        let place = match position {
            Some(MySQLColumnPosition::First) => 0,
            Some(MySQLColumnPosition::After(previous)) => {
                self.table(table).column(previous, self.dialect)? + 1
            }
            None => otherwise,
        };
        self.declare_column(table, sql, identity, place)?;
        self.complete_column(table, sql)?
            .iter()
            .try_for_each(|constraint| self.add_constraint(table, constraint))
    }

    /// MySQL's `MODIFY` and `CHANGE`, which keep a column's values and keys and nothing else.
    pub(super) fn redefine_column(
        &mut self,
        table: TableId,
        old_name: &Ident,
        sql: &ColumnDef,
        position: Option<&MySQLColumnPosition>,
    ) -> Result {
        let place = self.table(table).column(old_name, self.dialect)?;
        let identity = self.edit(table).columns.remove(place).identity;
        self.add_column(table, sql, identity, position, place)?;
        let (place, in_primary_key) =
            (self.table(table).place(identity), self.is_in_primary_key(table, identity));
        let column = &mut self.edit(table).columns[place];
        column.not_null |= in_primary_key;
        match column.fill {
            Fill::AutoIncrement(_) => Ok(()),
            _ => self.drop_owned_sequences(identity, false),
        }
    }

    pub(super) fn alter_column(
        &mut self,
        table: TableId,
        name: &Ident,
        operation: &AlterColumnOperation,
    ) -> Result {
        let place = self.table(table).column(name, self.dialect)?;
        let mut column = self.table(table).columns[place].clone();
        let has_plain_default = matches!(column.fill, Fill::Null | Fill::Default(_) | Fill::Serial(_));
        match operation {
            AlterColumnOperation::SetNotNull => column.not_null = true,
            AlterColumnOperation::DropNotNull if self.is_in_primary_key(table, column.identity) => {
                return Err(Diagnostic::new(format!(
                    "`{}` is in the primary key, so it cannot hold NULL",
                    column.name
                )));
            }
            AlterColumnOperation::DropNotNull => column.not_null = false,
            AlterColumnOperation::SetDefault { .. } | AlterColumnOperation::DropDefault
                if !has_plain_default =>
            {
                return Err(Diagnostic::new(format!(
                    "`{}` is generated, so it has no default to change",
                    column.name
                )));
            }
            AlterColumnOperation::SetDefault { value } => {
                column.fill = self.default_fill(table, place, value)?.unwrap_or(Fill::Null)
            }
            AlterColumnOperation::DropDefault => column.fill = Fill::Null,
            AlterColumnOperation::SetDataType { data_type, using, .. } => {
                if let Some(using) =
                    using.as_ref().filter(|using| !self.only_casts(using, &column.name, data_type))
                {
                    return Err(Diagnostic::unsupported("a USING that does more than cast the column")
                        .at(Span::of(using)));
                }
                column.ty = self.column_type(table, data_type, &[])?;
            }
            other => return Err(Diagnostic::unsupported(format_args!("`{other}` on a column"))),
        }
        self.edit(table).columns[place] = column;
        Ok(())
    }

    /// Whether `sql` is the column, cast to nothing but text and its new type.
    fn only_casts(&self, sql: &ast::Expr, column: &str, new_type: &DataType) -> bool {
        match sql {
            ast::Expr::Identifier(name) => self.dialect.refers_to(name, column),
            ast::Expr::Nested(inner) => self.only_casts(inner, column, new_type),
            ast::Expr::Cast { expr, data_type, .. } => {
                [new_type, &DataType::Text].contains(&data_type) && self.only_casts(expr, column, new_type)
            }
            _ => false,
        }
    }

    pub(super) fn new_column_name(&self, table: TableId, name: &Ident) -> Result<String> {
        if self.table(table).find_column(name, self.dialect).is_some() {
            return Err(already_exists(name));
        }
        Ok(self.dialect.name_of(name))
    }

    fn is_in_primary_key(&self, table: TableId, column: Identity) -> bool {
        self.table(table)
            .primary_key()
            .is_some_and(|key| key.parts.iter().any(|part| part.value.uses(column)))
    }
}

/// The collation that MySQL takes when it is given only a character set.
pub(super) fn default_collation(character_set: &str) -> String {
    match character_set.to_lowercase().as_str() {
        "utf8mb4" => "utf8mb4_0900_ai_ci".to_owned(),
        "latin1" => "latin1_swedish_ci".to_owned(),
        "binary" => "binary".to_owned(),
        other => format!("{other}_general_ci"),
    }
}

/// The integer type behind `serial` and its kin.
fn serial_type(sql: &DataType, dialect: Dialect) -> Option<DataType> {
    let DataType::Custom(name, _) = sql else { return None };
    match (local_name(name, dialect).ok()?.value.to_lowercase().as_str(), dialect) {
        ("serial", Dialect::Mysql) => Some(DataType::BigIntUnsigned(None)),
        ("smallserial" | "serial2", Dialect::Postgres) => Some(DataType::SmallInt(None)),
        ("serial" | "serial4", Dialect::Postgres) => Some(DataType::Integer(None)),
        ("bigserial" | "serial8", Dialect::Postgres) => Some(DataType::BigInt(None)),
        _ => None,
    }
}

/// A column's constraint, as it would be written for the table.
fn as_constraint(
    column: &Ident,
    ColumnOptionDef { name, option }: &ColumnOptionDef,
) -> Option<TableConstraint> {
    let (name, key) = (name.clone(), vec![column.clone().into()]);
    Some(match option.clone() {
        ColumnOption::PrimaryKey(sql) => ast::PrimaryKeyConstraint { name, columns: key, ..sql }.into(),
        ColumnOption::Unique(sql) => ast::UniqueConstraint { name, columns: key, ..sql }.into(),
        ColumnOption::ForeignKey(sql) => {
            ast::ForeignKeyConstraint { name, columns: vec![column.clone()], ..sql }.into()
        }
        ColumnOption::Check(sql) => ast::CheckConstraint { name, ..sql }.into(),
        _ => return None,
    })
}

fn unique(column: &Ident) -> TableConstraint {
    TableConstraint::Unique(ast::UniqueConstraint {
        name: None,
        index_name: None,
        index_type_display: ast::KeyOrIndexDisplay::None,
        index_type: None,
        columns: vec![column.clone().into()],
        include: Vec::new(),
        index_options: Vec::new(),
        characteristics: None,
        nulls_distinct: ast::NullsDistinctOption::None,
    })
}
