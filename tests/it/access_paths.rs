//! However a query is answered, by an index, a hash table or a scan, it finds the same rows.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::lost_updates::simulate;

/// `keyed` has every kind of index, and `bare` has the same rows and none. Both are past the size at
/// which a hash table is built.
const SETUP: &str = "
CREATE TABLE bare (a INT, b INT, c INT, s VARCHAR(9));
INSERT INTO bare SELECT i % 7, i, nullif(i % 5, 0), concat(CASE WHEN i % 2 = 0 THEN 'K' ELSE 'k' END, i % 30)
FROM generate_series(1, 600) AS i;
CREATE TABLE keyed (a INT, b INT, c INT, s VARCHAR(9), PRIMARY KEY (a, b));
CREATE INDEX by_c ON keyed (c DESC, b); CREATE INDEX by_s ON keyed (s);
INSERT INTO keyed SELECT * FROM bare;
CREATE TABLE few (n INT, word VARCHAR(9)); INSERT INTO few VALUES (1, 'k1'), (3, 'k2'), (3, 'k2'), (NULL, NULL);";

/// Each `?` is a small number.
const CONDITIONS: &[&str] = &[
    "a = ?",
    "a IN (?, ?, NULL)",
    "a > ? AND a <= ?",
    "(a, b) IN ((?, ?), (?, ?))",
    "a = ? AND b < ?0",
    "c IS NULL",
    "a <= ? AND a < ? AND NOT (a < ?)",
    "a IN (?, ?, ?) AND a > ?",
    "c IN (?, ?) AND c IN (?, ?)",
    "c > ? AND c >= ? AND c < 6",
    "s = 'k?' AND a >= ?",
    "s = 'k?' AND a = ? AND b < ?00",
    "a = ? AND c IN (SELECT k.a FROM keyed k WHERE k.b < ?0)",
    "a > ? AND a NOT IN (SELECT k.c FROM keyed k WHERE k.b = ?)",
    "? > 3",
    "? > 4 OR a = ?",
    "c >= ?",
    "c = ? AND b > ?00",
    "s LIKE 'k?%'",
    "s LIKE 'K_?'",
    "a IN (SELECT n FROM few)",
    "(a, b) IN (SELECT n, n + 7 * ? FROM few)",
    "s IN (SELECT word FROM few)",
    "c NOT IN (SELECT n FROM few WHERE n IS NOT NULL OR ? > 3)",
    "EXISTS (SELECT 1 FROM few WHERE word = s AND n > ?)",
];

fn condition() -> impl Strategy<Value = String> {
    let term = (select(CONDITIONS), prop::collection::vec(1..7_u8, 4)).prop_map(|(text, numbers)| {
        numbers.iter().fold(text.to_owned(), |text, number| text.replacen('?', &number.to_string(), 1))
    });
    let either = prop::collection::vec(term, 1..=3)
        .prop_map(|terms| terms.iter().map(|term| format!("({term})")).join(" OR "));
    prop::collection::vec(either, 1..=2)
        .prop_map(|all| all.iter().map(|one| format!("({one})")).join(" AND "))
}

/// Values that depend on the rows of `table` for which `condition` holds.
fn summaries(table: &str, condition: &str) -> [String; 8] {
    [
        format!("SELECT count(*) + 1000 * sum(b) FROM {table} WHERE {condition}"),
        format!("SELECT max(b) FROM {table} WHERE {condition}"),
        format!("SELECT b FROM {table} WHERE {condition} ORDER BY a DESC, b DESC LIMIT 1"),
        format!("SELECT sum(b * n) FROM {table} JOIN few ON n = c WHERE {condition}"),
        format!("SELECT b FROM {table} WHERE a = 2 AND {condition} ORDER BY a, b DESC LIMIT 1"),
        format!("SELECT b FROM few JOIN {table} ON n = c WHERE {condition} ORDER BY a, b LIMIT 1 OFFSET 2"),
        format!(
            "SELECT b FROM {table} LEFT JOIN few ON n = c WHERE {condition} ORDER BY b DESC LIMIT 1 OFFSET 2"
        ),
        format!("SELECT sum(n) FROM few LEFT JOIN {table} ON n = c AND {condition} WHERE b IS NULL"),
    ]
}

fn holds(model: &str, claims: &[String]) {
    let invariants = claims
        .iter()
        .enumerate()
        .map(|(place, claim)| format!("invariant.i{place}.assert = \"{claim}\""))
        .join("\n");
    let partial = if model == "postgres" {
        "CREATE INDEX open ON keyed (b) WHERE c IS NULL; CREATE INDEX third ON keyed (b) WHERE a = 3;"
    } else {
        ""
    };
    let text = format!(
        "strategies = ['naive']\ndatabase.model = '{model}'\nsetup = \"\"\"{SETUP}{partial}\"\"\"\nrequest.a.script = 'SELECT 1;'\n{invariants}"
    );
    let findings = simulate(&text, 1).remove(0).findings;
    assert!(findings.is_empty(), "{model}: {findings:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(8), failure_persistence: None, max_shrink_iters: 20, ..ProptestConfig::default() })]

    #[test]
    fn an_index_finds_what_a_scan_finds(conditions in prop::collection::vec(condition(), 6), model in select(vec!["postgres", "mysql"])) {
        let pairs = conditions.iter().flat_map(|condition| summaries("keyed", condition).into_iter().zip(summaries("bare", condition)));
        holds(model, &pairs.map(|(keyed, bare)| format!("coalesce(({keyed}), -1) = coalesce(({bare}), -1)")).collect_vec());
    }
}

#[test]
fn a_hash_table_finds_what_arithmetic_does() {
    // 120 rows have each value of `c`, and 20 each value of `s`: `k1` those of odd rows, and `K2` those of even ones.
    let claims = |words: u32| {
        [
            ("count(*) FROM bare x JOIN bare y ON y.b = x.b + 1", 599),
            ("count(*) FROM bare LEFT JOIN few ON n = c", 600 + 120),
            ("count(*) FROM bare JOIN (SELECT DISTINCT word FROM few) w ON word = s", words),
            ("count(*) FROM bare WHERE c NOT IN (SELECT n FROM few)", 0),
            ("count(*) FROM bare WHERE c NOT IN (SELECT n FROM few WHERE n > 0)", 240),
            ("count(*) FROM bare WHERE c * 1.0 IN (SELECT n FROM few)", 240),
            ("count(*) FROM few LEFT JOIN keyed ON c = n WHERE a = 0", 17 + 2 * 17),
            ("min(c) FROM keyed", 1),
            ("max(c) FROM keyed", 4),
        ]
        .map(|(query, count)| format!("(SELECT {query}) = {count}"))
    };
    holds("postgres", &claims(20));
    holds("mysql", &claims(40));
}
