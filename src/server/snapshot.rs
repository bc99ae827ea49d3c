//! A sandbox's rows and sequences as its setup left them, to be put back between two orders of a search.
//!
//! Copying a whole database takes hundreds of milliseconds, so only the tables that an order may have
//! changed are filled again, from temporary tables that no other connection sees.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use itertools::Itertools;

use super::sql::{OWN_PREFIX, quoted};
use super::structure::{ObjectId, ObjectKind, Structure};
use super::{Connection, Error, Kind, Result, Sandbox};
use crate::sql::{Dialect, Row};

/// How far each sequence is moved on, times its number, to tell the ids that it makes from other values.
const SEQUENCE_SHIFT: usize = 1000;

pub struct Snapshot {
    pub structure: Rc<Structure>,
    kind: Kind,
    connection: Box<dyn Connection>,
    /// The tables that have rows, and so have a copy.
    filled: BTreeSet<ObjectId>,
    /// MySQL's auto-increment counters, where they are ahead of the rows.
    counters: BTreeMap<ObjectId, u64>,
    /// Whether PostgreSQL lets this user turn triggers and foreign keys off.
    is_replica: bool,
}

impl Snapshot {
    pub fn take(sandbox: &Sandbox) -> Result<Self> {
        let (kind, mut connection) = (sandbox.kind(), sandbox.connect(0)?);
        let structure = Rc::new(Structure::read(sandbox, &mut *connection)?);
        let (filled, counters) = Default::default();
        let mut snapshot = Self { structure, kind, connection, filled, counters, is_replica: false };
        snapshot.copy_rows()?;
        match kind {
            Kind::Postgres => snapshot.prepare_postgres()?,
            Kind::Mysql => snapshot.prepare_mysql()?,
            Kind::Sqlite => {}
        }
        Ok(snapshot)
    }

    fn copy_rows(&mut self) -> Result<()> {
        for tables in self.structure.of_kind(ObjectKind::Table).collect_vec().chunks(200) {
            let probes = tables
                .iter()
                .map(|&id| format!("SELECT {id} WHERE EXISTS (SELECT 1 FROM {})", self.only(id)));
            let filled = self.connection.query(&probes.format(" UNION ALL ").to_string(), &[])?.ids();
            self.filled.extend(filled.into_iter().map(|id| id as ObjectId));
        }
        for &id in &self.filled {
            self.connection.run(&format!(
                "CREATE TEMPORARY TABLE {} AS SELECT * FROM {}",
                copy(id),
                self.only(id)
            ))?;
        }
        Ok(())
    }

    fn prepare_postgres(&mut self) -> Result<()> {
        let sequences = self.structure.of_kind(ObjectKind::Sequence).zip(1..).map(|(id, number)| {
            let path = &self.structure.objects[id].path;
            format!(" UNION ALL SELECT {number}, tableoid, last_value, is_called FROM {path}")
        });
        self.connection.run(&format!(
            "CREATE TEMPORARY TABLE {OWN_PREFIX}sequences (number, id, value, is_called) AS \
             SELECT 0, 0::oid, 0::bigint, false WHERE false{}",
            sequences.format("")
        ))?;
        self.is_replica =
            self.connection.run("SET ROLE NONE; SET session_replication_role = replica; RESET ROLE").is_ok();
        Ok(())
    }

    fn prepare_mysql(&mut self) -> Result<()> {
        self.connection
            .run("SET foreign_key_checks = 0, sql_mode = concat(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')")?;
        for id in self.structure.of_kind(ObjectKind::Table) {
            let table = &self.structure.objects[id];
            let Some(column) = table.columns.iter().find(|column| column.is_auto_increment) else { continue };
            let text = self.connection.query(&format!("SHOW CREATE TABLE {}", table.path), &[])?.rows[0][1]
                .to_string();
            let options = text.rsplit_once("\n) ").map_or("", |(_, options)| options);
            let next = options
                .split(' ')
                .find_map(|option| option.strip_prefix("AUTO_INCREMENT=")?.parse::<u64>().ok());
            let last = format!(
                "SELECT coalesce(max({}), 0) FROM {}",
                quoted(&column.name, Dialect::Mysql),
                table.path
            );
            let last = self.connection.query(&last, &[])?.text().parse().unwrap_or(0);
            self.counters.extend(next.filter(|&next| next - 1 > last).map(|next| (id, next)));
        }
        Ok(())
    }

    /// A table without those that inherit from it.
    fn only(&self, table: ObjectId) -> String {
        format!(
            "{}{}",
            if self.kind == Kind::Postgres { "ONLY " } else { "" },
            self.structure.objects[table].path
        )
    }

    fn columns(&self, table: ObjectId, with_generated: bool) -> String {
        let columns = self.structure.objects[table]
            .columns
            .iter()
            .filter(|column| with_generated || !column.is_generated);
        columns.map(|column| quoted(&column.name, self.kind.dialect())).join(", ")
    }

    /// A table's committed rows: now, or when the snapshot was taken.
    pub fn rows(&mut self, table: ObjectId, as_saved: bool) -> Result<Vec<Row>> {
        let source = match as_saved {
            true if !self.filled.contains(&table) => return Ok(Vec::new()),
            true => copy(table),
            false => self.only(table),
        };
        let rows =
            self.connection.query(&format!("SELECT {} FROM {source}", self.columns(table, true)), &[])?.rows;
        Ok(rows.into_iter().map(Row::from_iter).collect())
    }

    /// Puts these objects back, and all sequences. False means that only a new sandbox will do.
    pub fn restore(&mut self, changed: &BTreeSet<ObjectId>) -> Result<bool> {
        let tables =
            changed.iter().copied().filter(|&id| self.structure.objects[id].kind == ObjectKind::Table);
        let tables = tables.collect_vec();
        let restored = match self.kind {
            Kind::Postgres => self.restore_postgres(tables),
            Kind::Mysql if tables.len() == changed.len() => {
                tables.into_iter().try_for_each(|id| self.restore_mysql(id))
            }
            Kind::Mysql | Kind::Sqlite => return Ok(changed.is_empty()),
        };
        match restored {
            Err(Error::Statement(_) | Error::Refused(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn refill(&self, table: ObjectId) -> String {
        let (path, columns) = (&self.structure.objects[table].path, self.columns(table, false));
        let overriding = if self.kind == Kind::Postgres { "OVERRIDING SYSTEM VALUE " } else { "" };
        format!("INSERT INTO {path} ({columns}) {overriding}SELECT {columns} FROM {}", copy(table))
    }

    fn restore_postgres(&mut self, mut tables: Vec<ObjectId>) -> Result<()> {
        let mut commands = Vec::new();
        if self.is_replica {
            for id in tables {
                commands.push(format!("DELETE FROM {}", self.only(id)));
                commands.extend(self.filled.contains(&id).then(|| self.refill(id)));
            }
        } else if !tables.is_empty() {
            // Foreign keys stay on. So all that refer to an emptied table are emptied too, and one statement fills them.
            for place in 0.. {
                let Some(&id) = tables.get(place) else { break };
                tables =
                    tables.iter().chain(&self.structure.objects[id].children).copied().unique().collect();
            }
            let watched = tables.iter().filter(|&&id| !self.structure.objects[id].triggers.is_empty());
            let switch = |verb| watched.clone().map(move |&id| (id, verb));
            let switch = |verb| {
                switch(verb).map(|(id, verb)| format!("ALTER TABLE {} {verb} TRIGGER USER", self.only(id)))
            };
            let refills = tables.iter().filter(|id| self.filled.contains(id));
            let refills = refills.map(|&id| format!(", refill_{id} AS ({})", self.refill(id))).join("");
            commands.extend(switch("DISABLE"));
            commands.push(format!("TRUNCATE {}", tables.iter().map(|&id| self.only(id)).join(", ")));
            commands.push(format!("WITH nothing AS (SELECT){refills} SELECT; SET CONSTRAINTS ALL IMMEDIATE"));
            commands.extend(switch("ENABLE"));
        }
        commands.push(format!(
            "SELECT setval(id, value, is_called) FROM {OWN_PREFIX}sequences \
             WHERE pg_sequence_last_value(id) IS DISTINCT FROM CASE WHEN is_called THEN value END"
        ));
        self.connection.run(&commands.join("; "))
    }

    /// Deleted rows would linger in InnoDB's indexes and change its gaps, so the table is truncated.
    fn restore_mysql(&mut self, id: ObjectId) -> Result<()> {
        let table = &self.structure.objects[id];
        let mut commands = vec![format!("TRUNCATE {}", table.path)];
        if self.filled.contains(&id) {
            let mut creations = Vec::new();
            for trigger in &table.insert_triggers {
                creations.push(
                    self.connection.query(&format!("SHOW CREATE TRIGGER {trigger}"), &[])?.rows[0][2]
                        .to_string(),
                );
                commands.push(format!("DROP TRIGGER {trigger}"));
            }
            commands.push(self.refill(id));
            commands.extend(creations);
        }
        commands.extend(
            self.counters.get(&id).map(|next| format!("ALTER TABLE {} AUTO_INCREMENT = {next}", table.path)),
        );
        commands.iter().try_for_each(|command| self.connection.run(command))
    }

    /// Moves the sequences of these tables on, each by an amount of its own, as far as they allow.
    pub fn shift_sequences(&mut self, tables: &BTreeSet<ObjectId>) -> Result<()> {
        let commands = match self.kind {
            Kind::Postgres => vec![format!(
                "SELECT setval(id, value + number * {SEQUENCE_SHIFT}) FROM {OWN_PREFIX}sequences JOIN pg_sequence ON seqrelid = id \
                 WHERE seqincrement > 0 AND seqmax - value > 2 * number * {SEQUENCE_SHIFT}"
            )],
            Kind::Mysql => {
                let is_wide = |ty: &str| matches!(ty, "int" | "bigint");
                let counted = tables.iter().filter_map(|&id| {
                    let table = &self.structure.objects[id];
                    table
                        .columns
                        .iter()
                        .any(|column| column.is_auto_increment && is_wide(&column.ty))
                        .then_some(&table.path)
                });
                let shift = |(path, number): (&String, usize)| {
                    format!(
                        "ALTER TABLE {path} AUTO_INCREMENT = {}",
                        number * SEQUENCE_SHIFT * SEQUENCE_SHIFT
                    )
                };
                counted.zip(1..).map(shift).collect()
            }
            Kind::Sqlite => Vec::new(),
        };
        commands.iter().try_for_each(|command| self.connection.run(command))
    }
}

fn copy(table: ObjectId) -> String {
    format!("{OWN_PREFIX}saved_{table}")
}
