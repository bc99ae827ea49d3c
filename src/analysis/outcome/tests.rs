use super::*;
use crate::sql::Json;

const DAY: i64 = 86_400_000_000;

fn table(name: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<Value>>) -> Table {
    let columns = columns.iter().map(|&column| column.to_owned()).collect();
    Table { name: name.to_owned(), columns, rows: rows.into_iter().map(Row::from_iter).collect() }
}

/// Orders as an id and a total, and their lines as an order and a count.
fn shop(orders: &[[i64; 2]], lines: &[[i64; 2]]) -> Outcome {
    let rows = |rows: &[[i64; 2]]| rows.iter().map(|row| row.map(Value::Int).to_vec()).collect_vec();
    let tables = vec![
        table("orders", &["id", "total"], rows(orders)),
        table("line", &["order", "count"], rows(lines)),
    ];
    Outcome { tables, ..Outcome::default() }
}

fn cell(value: Value) -> Outcome {
    Outcome { tables: vec![table("t", &["v"], [vec![value]])], ..Outcome::default() }
}

fn learnt(start: Outcome, first: &Outcome, again: &Outcome, cause: Cause) -> Made {
    let mut made = Made::new(start, Some(0));
    made.learn(std::slice::from_ref(first), std::slice::from_ref(again), cause);
    made
}

#[test]
fn ids_are_compared_by_what_refers_to_them() {
    let serial = shop(&[[1, 5], [2, 10], [3, 20]], &[[2, 1], [3, 2]]);
    let again = shop(&[[1, 5], [102, 10], [103, 20]], &[[102, 1], [103, 2]]);
    let made = learnt(shop(&[[1, 5]], &[]), &serial, &again, Cause::Ids);
    let is_alike = |other: Outcome| other.identity(&made) == serial.identity(&made);
    assert!(is_alike(shop(&[[1, 5], [4, 20], [7, 10]], &[[4, 2], [7, 1]])), "gaps and order do not count");
    assert!(!is_alike(shop(&[[1, 5], [2, 10], [3, 20]], &[[3, 1], [2, 2]])), "the lines are swapped");
    assert!(!is_alike(shop(&[[2, 5], [1, 10], [3, 20]], &[[1, 1], [3, 2]])), "an old id is not renamed");
}

#[test]
fn a_made_time_counts_by_the_day() {
    let at = |time| cell(Value::Timestamp(time));
    let made = learnt(at(0), &at(30 * DAY), &at(30 * DAY + 1), Cause::Clock);
    assert_eq!(at(30 * DAY).identity(&made), at(30 * DAY + 5_000_000).identity(&made));
    assert_ne!(at(30 * DAY).identity(&made), at(60 * DAY).identity(&made));
    assert_ne!(at(0).identity(&made), cell(Value::Null).identity(&made));
}

#[test]
fn a_stamp_in_a_document_hides_no_counter() {
    let document =
        |count, stamp| cell(Json::parse(&format!(r#"{{"n": {count}, "at": "{stamp}"}}"#)).unwrap().into());
    let made = learnt(document(0, "old"), &document(2, "12:00"), &document(2, "12:01"), Cause::Clock);
    assert_eq!(document(2, "12:00").identity(&made), document(2, "12:07").identity(&made));
    assert_ne!(document(2, "12:00").identity(&made), document(1, "12:00").identity(&made));
}

#[test]
fn the_finding_tells_an_outcome_from_the_nearest() {
    let counted = |total, charges| Outcome {
        effects: BTreeMap::from([("charge".to_owned(), charges)]),
        ..shop(&[[1, total], [2, 0]], &[])
    };
    let far = Outcome { succeeded: BTreeMap::from([("pay".to_owned(), 1)]), ..counted(0, 0) };
    let finding = counted(20, 2).not_serializable([&far, &counted(10, 1)], &Made::new(counted(0, 0), None));
    let expected =
        "orders holds (id = 1, total = 20), not (id = 1, total = 10); 'charge' happens 2 times, not 1.";
    assert!(finding.message.ends_with(expected), "{}", finding.message);
}
