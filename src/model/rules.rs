//! Every rule in which the two servers differ, side by side. The rest of the model asks for a rule
//! by its name, and the two ways of locking are written out in `exec/postgres/` and `exec/innodb/`.

use crate::sql::Dialect;

#[derive(Clone, Copy)]
pub struct Rules(pub Dialect);

/// Each line is `rule: on PostgreSQL, on InnoDB;`.
macro_rules! rules {
    ($($(#[$doc:meta])* $rule:ident: $postgres:literal, $innodb:literal;)*) => {
        impl Rules {$(
            $(#[$doc])*
            #[inline]
            pub fn $rule(self) -> bool {
                if self.0 == Dialect::Postgres { $postgres } else { $innodb }
            }
        )*}
    };
}

rules! {
    /// A table is the tree of its primary key, and not a heap with indexes beside it.
    clusters_rows: false, true;
    /// A scan locks index entries as it walks, and not the rows that it has found in a snapshot.
    locks_entries: false, true;
    sorts_nulls_first: false, true;
    /// An update that changes no value writes no version.
    skips_no_op_updates: false, true;
    /// Serializable is SSI, and not share locks on every read.
    uses_ssi: true, false;
    reads_uncommitted: false, true;
    /// Any statement takes the transaction's snapshot, and not only a plain read.
    always_takes_snapshot: true, false;
    read_only_forbids_row_locks: true, false;
    /// A deadlock's victim is the member that has done least, and not the one that found the cycle.
    kills_lightest: false, true;
    /// Record locks are granted by `lock/cats.rs`, and not in order of arrival.
    uses_cats: false, true;
    /// An error aborts the transaction, and not only its statement.
    error_aborts_transaction: true, false;
    /// A savepoint starts a subtransaction, which owns the locks that it takes. Names may repeat.
    has_subtransactions: true, false;
    /// `BEGIN` commits an open transaction, and frees the session's table locks.
    begin_commits: false, true;
    /// `SET TRANSACTION` is about the next transaction, and not the open one.
    sets_next_transaction: false, true;
    /// A table lock belongs to the session, and taking one commits.
    session_owns_table_locks: false, true;
    /// Foreign keys are checked as each row is written, and not at the end of the statement.
    checks_keys_at_once: false, true;
    /// An upsert looks for a conflict before it inserts.
    inserts_speculatively: true, false;
    /// `INSERT IGNORE` passes over any broken constraint, and not only a duplicate.
    ignores_any_violation: false, true;
    /// An upsert that changes a row counts as two rows.
    counts_upsert_twice: false, true;
    /// Each assignment of a `SET` sees those before it, and `ON UPDATE` columns follow.
    assigns_in_order: false, true;
    /// `now()` is the start of the statement, and not of the transaction.
    now_is_per_statement: false, true;
    /// The functions for named locks and the last id answer with a number, whatever happened.
    functions_return_numbers: false, true;
    /// A new `NOT NULL` column without a default is filled with its type's zero.
    fills_new_columns: false, true;
}
