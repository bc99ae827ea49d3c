//! Lost updates: the anomaly P4 of Berenson et al. ("A critique of ANSI SQL isolation levels", 1995).
//! A request reads a row, another changes it, and the first writes as if that had not happened. Adya
//! ("Weak consistency", 1999) finds the same as a cycle with one anti-dependency: G-single, and on one
//! row G-cursor.
//!
//! ```text
//! Ann: SELECT n → 0                           SET n = :n + 1 → 1
//! Bob:               SELECT n → 0, SET n = 1
//! ```
//!
//! Both papers look only at the order of reads and writes, so they would also blame Ann for
//! `SET n = 7` or `SET n = n + 1`, which harm nobody. racelab has the script, and can ask what the read
//! was *for*. When a write meets a column that another request has changed since the read, the script
//! runs again from that read with the row as it is now. Ann would then write 2, so her 1 is *stale*.
//! Where the rerun cannot compute a value, it falls back on taint tracking (Denning 1976): whatever
//! depends on the changed column is taken to differ.
//!
//! Every write descends from one earlier version: the one that it replaces or, if it is stale, the one
//! that its request had read. The lost updates are the writes that the final row does not descend from.
//!
//! ```text
//! 0 ──▶ 1 ──▶ 2          writes: 3
//! └───▶ 1 (stale, last)  depth: 1     lost: 3 − 1 = 2
//! ```
//!
//! | File | Its job |
//! |---|---|
//! | `tracking.rs` | What the compiler tells each statement to watch. |
//! | `reads.rs`, `read.rs`, `own_writes.rs` | What an attempt remembers: its reads, the answers since, and its own writes. |
//! | `by_row.rs`, `queued.rs` | The lists that hold those, which stay quick when a loop makes them long. |
//! | `requery.rs`, `rerun.rs` | A query, and then the script, run again on a fresh row. |
//! | `rule.rs` | Whether a write is stale. |
//! | `count.rs` | The two numbers above. |
//!
//! Left out: a read of one row that misleads a write to another, as when a count of comments is stored
//! on their post. That cycle has two rows, and the comparison with serial orders finds it.

mod by_row;
mod count;
mod own_writes;
mod queued;
mod read;
mod reads;
mod requery;
mod rerun;
mod rule;
mod tracking;

pub use count::Descent;
pub use own_writes::OwnWrite;
pub use read::Sighting;
pub use reads::{Position, Reads};
pub use rule::{Write, Writer};
pub use tracking::{ColumnWrite, OwnColumn, Search, SmallSet, TrackedTable, Tracking, Watch, WriteSite};
