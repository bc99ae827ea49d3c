use std::collections::BTreeSet;

use itertools::Itertools;
use rand::RngExt;

use super::access::{Access, Footprint, Mode, Resource};
use super::commits::Commits;
use super::statement::{Verb, analyse};
use super::tree::{Order, Taken, Tree};
use crate::handler::RandomSource;
use crate::runtime::WorkerId;
use crate::server::{Kind, Structure};

/// A step of a [`Toy`]: its cell, whether it writes, and whether it may take the next cell instead.
type Action = (usize, bool, bool);

/// Workers that read and write a few cells, and skip a step after reading an odd number.
struct Toy<'a> {
    scripts: &'a [Vec<Action>],
    places: Vec<usize>,
    cells: [usize; 3],
    seen: Vec<Vec<usize>>,
    /// How often a worker may still take the next cell.
    faults_left: usize,
}

impl Order for Toy<'_> {
    type Way = bool;

    fn enabled(&mut self) -> Vec<WorkerId> {
        (0..self.scripts.len()).filter(|&worker| self.places[worker] < self.scripts[worker].len()).collect()
    }

    fn is_fleeting(&self, _: WorkerId) -> bool {
        false
    }

    fn take(&mut self, worker: WorkerId, way: Option<bool>) -> Taken<bool> {
        let ((cell, writes, may_stray), strays) =
            (self.scripts[worker][self.places[worker]], way == Some(true));
        let next_way = (may_stray && !strays && self.faults_left > 0).then_some(true);
        let cell = (cell + usize::from(strays)) % self.cells.len();
        self.faults_left -= usize::from(strays);
        self.seen[worker].extend([cell, self.cells[cell]]);
        self.places[worker] += if writes { 1 } else { 1 + self.cells[cell] % 2 };
        self.cells[cell] = if writes { self.cells[cell] * 5 + worker + 1 } else { self.cells[cell] };
        let mut footprint = Footprint::default();
        footprint.add(Access::whole(Resource::Rows(cell), if writes { Mode::Lock } else { Mode::Share }));
        let (woken, is_servers_choice, is_void, signature) = Default::default();
        Taken { way: strays, next_way, footprint, woken, is_servers_choice, is_void, signature }
    }
}

/// All that the workers can come to see, and the number of orders that it took.
fn views(scripts: &[Vec<Action>], reduces: bool) -> (BTreeSet<Vec<Vec<usize>>>, usize) {
    let (mut tree, mut views) = (Tree::new(reduces), Vec::new());
    while !tree.is_finished() {
        let count = scripts.len();
        let (places, seen) = (vec![0; count], vec![Vec::new(); count]);
        let mut toy = Toy { scripts, places, cells: [0; 3], seen, faults_left: 2 };
        tree.explore(&mut toy);
        views.push(toy.seen);
    }
    (views.iter().cloned().collect(), views.len())
}

#[test]
fn the_full_search_takes_each_order_once_and_the_reduced_one_each_class() {
    let writer = |cell| vec![(cell, true, false); 2];
    assert_eq!(views(&[writer(0), writer(1), writer(2)], false).1, 720 / (2 * 2 * 2));
    assert_eq!(views(&[writer(0), writer(1), writer(2)], true).1, 1);
    assert_eq!(views(&[writer(0), writer(0), writer(2)], true).1, 24 / (2 * 2));
}

#[test]
fn the_reduced_search_sees_all_that_the_full_one_does() {
    for seed in 0..150 {
        let random = &mut RandomSource::new(seed, 0).generator;
        let (workers, steps) = if seed % 3 == 0 { (4, 2) } else { (3, 3) };
        let mut step = || (random.random_range(0..3), random.random_bool(0.5), random.random_bool(0.2));
        let scripts =
            (0..workers).map(|worker| (0..steps - usize::from(worker == 0)).map(|_| step()).collect_vec());
        let scripts = scripts.collect_vec();
        assert_eq!(views(&scripts, true).0, views(&scripts, false).0, "{scripts:?}");
    }
}

const FACTS: &str = "
    table account account; table entry entry; table audit audit; table setting setting
    view rich rich; sequence ids ids
    routine 1 log INSERT_INTO_audit_SELECT_1; routine 2 dynamic EXECUTE_x
    column account id integer; column account balance integer; column entry account integer; column setting n integer
    primary account id; reference entry account account id
    trigger setting log; definition rich SELECT_*_FROM_account; default entry nextval('ids')";

fn structure() -> Structure {
    let facts = FACTS.split([';', '\n']).filter(|fact| !fact.trim().is_empty()).map(|fact| {
        let parts =
            fact.split_whitespace().map(|part| part.replace('_', " ")).pad_using(6, |_| String::new());
        parts.collect_array().unwrap()
    });
    Structure::of(facts)
}

/// The tables that a statement reads and those that it writes, besides its target's rows.
fn reach(sql: &str) -> String {
    let structure = structure();
    let statement = analyse(sql, &structure, Kind::Postgres);
    let others = statement.others.iter().filter_map(|access| match access.resource {
        Resource::Rows(id) | Resource::Sequence(id) => {
            Some(format!("{:?} {}", access.mode, structure.objects[id].name))
        }
        _ => None,
    });
    match statement {
        _ if statement.is_unbounded => "everything".to_owned(),
        _ if statement.verb != Verb::Data => format!("{:?}", statement.verb),
        _ => others.sorted().dedup().join(", "),
    }
}

#[test]
fn a_statement_reaches_through_views_triggers_defaults_and_keys() {
    assert_eq!(reach("SELECT * FROM rich"), "Read account");
    assert_eq!(reach("UPDATE account SET balance = 1 WHERE id = 2 -- drop audit"), "");
    assert_eq!(reach("INSERT INTO entry (account) VALUES (7)"), "Lock ids, Share account");
    assert!(reach("DELETE FROM account WHERE id = 2").contains("Reshape entry"));
    assert!(reach("UPDATE rich SET balance = 1").contains("Reshape account"));
    assert!(reach("UPDATE setting SET n = 1").contains("Reshape audit"));
    assert!(reach("SELECT log() FROM account").contains("Reshape audit"));
    assert_eq!(reach("SELECT 'create audit' FROM account"), "");
    for sql in
        ["SELECT dynamic()", "ALTER TABLE audit ADD x int", "LOCK TABLE audit", "BEGIN; DELETE FROM audit"]
    {
        assert_eq!(reach(sql), "everything", "{sql}");
    }
    assert_eq!(
        ["begin", "COMMIT;", "ROLLBACK TO s", "SET x = 1"].map(reach),
        ["Begin", "End", "RollbackTo", "Setting"]
    );
}

#[test]
fn a_key_may_be_worked_out_from_whole_numbers() {
    let key = |value: &str| {
        let sql = format!("UPDATE account SET balance = 1 WHERE id = {value} AND balance < 9");
        let target = analyse(&sql, &structure(), Kind::Postgres).target.unwrap();
        assert_eq!((target.is_keyed, target.is_lookup), (target.rows.value(0).is_some(), false));
        target.rows.value(0).cloned().unwrap_or_default()
    };
    assert_eq!(
        ["'07'", "-2", "7 % 4 + 1", "CASE 2 WHEN 1 THEN 1 ELSE 4 - 1 END"].map(key),
        ["7", "-2", "4", "3"]
    );
    assert_eq!(
        ["7 / 2", "1 % 0", "1.5 + 1", "balance + 1", "abs(1)", "1 || 2", "1 OR true"].map(|value| {
            let sql = format!("SELECT * FROM account WHERE id = {value}");
            analyse(&sql, &structure(), Kind::Postgres).target.unwrap().rows.0.len()
        }),
        [0; 7]
    );
}

#[test]
fn a_joined_commit_is_taken_back_once_any_other_lock_comes_to_its_table() {
    let exposes = |sql: &str, autocommits| {
        let (mut commits, read) = (Commits::default(), |sql| analyse(sql, &structure(), Kind::Postgres));
        let table = commits.note(&read("UPDATE account SET balance = 1 WHERE id = 1 AND balance = 0"), true);
        assert!(commits.join(table.unwrap()));
        commits.note(&read(sql), autocommits);
        let is_taken_back = commits.retract();
        assert_eq!((commits.join(table.unwrap()), commits.retract()), (!is_taken_back, false));
        is_taken_back
    };
    let keyed = "SELECT * FROM account WHERE id = 2 FOR UPDATE";
    assert_eq!([exposes(keyed, true), exposes(keyed, false)], [false, true]);
    for sql in ["SELECT * FROM rich", "UPDATE setting SET n = 1", "COMMIT"] {
        assert!(!exposes(sql, false), "{sql}");
    }
    for sql in [
        "UPDATE account SET balance = 1 WHERE balance = 0",
        "UPDATE account SET id = 3 WHERE id = 2",
        "UPDATE account SET balance = (SELECT n FROM setting) WHERE id = 2",
        "SELECT * FROM account WHERE id = 2 FOR UPDATE SKIP LOCKED",
        "INSERT INTO entry (account) VALUES (7)",
        "SELECT dynamic()",
    ] {
        assert!(exposes(sql, true), "{sql}");
    }
}
