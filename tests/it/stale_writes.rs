//! Ordinary handlers, held to the definition of a stale write. Each count is worked out by hand: one
//! request runs `first`, another runs `meanwhile`, and then the first runs `last`.

use racelab::Lab;

use crate::cli::Folder;
use crate::lost_updates::simulate;

const SETUP: &str = "
CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, m INT NOT NULL, state VARCHAR(9), owner INT, seen TIMESTAMP(6) NULL);
INSERT INTO t VALUES (1, 10, 0, 'new', NULL, NULL), (2, 20, 0, 'old', 7, NULL);
CREATE TABLE price (id INT PRIMARY KEY, amount DECIMAL(8, 2) NOT NULL, is_on BOOLEAN NOT NULL, day DATE);
INSERT INTO price VALUES (1, 9.5, false, '2030-01-01');
CREATE TABLE step (state VARCHAR(9) PRIMARY KEY, next VARCHAR(9));
INSERT INTO step VALUES ('new', 'paid'), ('paid', 'sent');
CREATE TABLE line (id SERIAL PRIMARY KEY, sku INT NOT NULL UNIQUE, qty INT NOT NULL);
INSERT INTO line (sku, qty) VALUES (5, 0);";

const DOCUMENTS: &str = r#"
CREATE TABLE doc (id INT PRIMARY KEY, data JSONB, tags TEXT[]);
INSERT INTO doc VALUES (1, '{"a": 0, "b": 0}', '{x}');"#;

#[derive(Debug)]
pub struct Probe {
    pub lost: u64,
    /// The one dialect that the handler is written in, if it is not in both.
    pub model: Option<&'static str>,
    first: &'static str,
    meanwhile: &'static str,
    last: &'static str,
}

const fn loses(lost: u64, first: &'static str, meanwhile: &'static str, last: &'static str) -> Probe {
    Probe { lost, model: None, first, meanwhile, last }
}

impl Probe {
    const fn on(self, model: &'static str) -> Self {
        Self { model: Some(model), ..self }
    }

    pub fn scenario(&self, model: &str) -> String {
        let Self { first, meanwhile, last, .. } = self;
        let documents = if self.model == Some("postgres") { DOCUMENTS } else { "" };
        format!(
            "strategies = ['naive']\nsetup = '''{SETUP}{documents}'''\ndatabase.model = '{model}'\nload.workers = 1
             request.slow.script = '''{first} SLEEP 1s; {last}'''
             request.quick = {{ start = '500ms', script = '''{meanwhile}''' }}
             request.store = {{ on = 'message', script = 'UPDATE t SET n = :value WHERE id = 1;' }}
             request.relay = {{ on = 'message', script = 'SEND store(value = :amount + 1);' }}
             request.unused = {{ on = 'message', script = 'SEND relay(amount = 0);' }}"
        )
    }
}

const READ: &str = "SELECT n, m, state FROM t WHERE id = 1;";
const ADD: &str = "UPDATE t SET n = n + 5 WHERE id = 1;";
const ADD_TWICE: &str = "UPDATE t SET n = n + 5 WHERE id = 1; UPDATE t SET n = n + 5 WHERE id = 1;";
const PAY: &str = "UPDATE t SET state = 'paid', owner = 2 WHERE id = 1;";
const MISS: &str = "SELECT n FROM t WHERE id = 3;";
const CREATE: &str = "INSERT INTO t (id, n, m) VALUES (3, 1, 0); UPDATE t SET n = n + 1 WHERE id = 3;";
const NOTHING: &str = "SELECT 1;";
const READ_A: &str = "SELECT (data->>'a')::int AS a, tags FROM doc WHERE id = 1;";
const SET_A: &str = "UPDATE doc SET data = jsonb_set(data, '{a}', to_jsonb(:a + 1)) WHERE id = 1;";

#[rustfmt::skip]
pub const PROBES: &[Probe] = &[
    // A `SET` that names its own column.
    loses(2, READ, ADD_TWICE, "UPDATE t SET n = coalesce(:n + 1, n) WHERE id = 1;"),
    loses(0, READ, ADD, "UPDATE t SET n = coalesce(n, :n + 1) WHERE id = 1;"),
    loses(1, READ, ADD, "UPDATE t SET n = CASE WHEN n > :n + 1 THEN n ELSE :n + 1 END WHERE id = 1;"),
    loses(0, READ, ADD, "UPDATE t SET n = n - :n WHERE id = 1;"),
    loses(0, READ, ADD, "UPDATE t SET n = abs(n - :n) WHERE id = 1;"),
    loses(0, READ, ADD, "UPDATE t SET n = CASE id WHEN 2 THEN :n ELSE n END;"),
    loses(1, READ_A, "UPDATE doc SET data = jsonb_set(data, '{a}', '5');", SET_A).on("postgres"),
    loses(0, READ_A, "UPDATE doc SET data = jsonb_set(data, '{b}', '5');", SET_A).on("postgres"),
    loses(1, READ_A, r#"UPDATE doc SET data = data || '{"a": 5}';"#, "UPDATE doc SET data = data || jsonb_build_object('a', :a + 1);").on("postgres"),
    loses(0, READ_A, "UPDATE doc SET tags = array_append(tags, 'y');", "UPDATE doc SET tags = array_append(tags, cardinality(:tags::text[])::text);").on("postgres"),
    // A value that comes out the same.
    loses(0, READ, ADD, "UPDATE t SET n = :n - :n WHERE id = 1;"),
    loses(0, READ, "UPDATE t SET state = 'NEW' WHERE id = 1;", "UPDATE t SET state = upper(:state) WHERE id = 1;"),
    loses(1, "SELECT amount FROM price;", "UPDATE price SET amount = 9.75;", "UPDATE price SET amount = :amount * 2;"),
    loses(0, "SELECT amount FROM price;", "UPDATE price SET amount = 9.75;", "UPDATE price SET amount = round(:amount);"),
    loses(1, "SELECT is_on FROM price;", "UPDATE price SET is_on = NOT is_on;", "UPDATE price SET is_on = NOT :is_on;"),
    loses(0, "SELECT day FROM price;", "UPDATE price SET day = '2030-01-02';", "IF :day < '2031-01-01' THEN UPDATE price SET day = '2030-06-01'; END IF;"),
    // A reset, after the value has gone elsewhere.
    loses(2, READ, ADD_TWICE, "INSERT INTO line (sku, qty) VALUES (6, :n); UPDATE t SET n = 0 WHERE id = 1;"),
    loses(1, READ, ADD, "UPDATE t SET n = 0 WHERE id = 1; EFFECT 'charge' WITH :n;"),
    loses(0, READ, ADD, "UPDATE t SET n = n - :n, m = m + :n WHERE id = 1;"),
    loses(0, READ, PAY, "UPDATE t SET state = 'closed' WHERE id = 1; EFFECT 'log' WITH :state;"),
    // Branches.
    loses(0, READ, ADD, "IF :n > 12 THEN EFFECT 'high'; END IF; UPDATE t SET n = 0 WHERE id = 1;"),
    loses(0, READ, ADD, "IF :n < 0 THEN REJECT 'empty'; END IF; UPDATE t SET n = 0 WHERE id = 1;"),
    loses(1, READ, ADD, "IF :n > 12 THEN REJECT 'full'; END IF; UPDATE t SET n = 0 WHERE id = 1;"),
    loses(0, READ, ADD, "IF :n > 12 THEN UPDATE t SET n = 0 WHERE id = 1; ELSE UPDATE t SET n = 0, m = 1 WHERE id = 1; END IF;"),
    loses(1, READ, PAY, "IF :state = 'new' THEN LET next = 'paid'; ELSE LET next = 'sent'; END IF; UPDATE t SET state = :next WHERE id = 1;"),
    loses(1, READ, PAY, "SELECT next FROM step WHERE state = :state; UPDATE t SET state = :next WHERE id = 1;"),
    loses(0, READ, PAY, "IF :state = 'new' THEN LET at = now(); UPDATE t SET state = 'paid', seen = :at WHERE id = 1; END IF;"),
    loses(1, READ, PAY, "IF :state = 'new' THEN UPDATE t SET state = 'paid', owner = 1 WHERE id = 1; END IF;"),
    loses(1, READ, "UPDATE t SET n = 9 WHERE id = 1;", "IF :n < 10 THEN REJECT 'low'; END IF; UPDATE t SET n = :n - 1 WHERE id = 1;"),
    loses(0, READ, "UPDATE t SET n = 9 WHERE id = 1;", "IF :n < 10 THEN REJECT 'low'; END IF; SELECT n FROM t WHERE id = 1; UPDATE t SET n = :n - 1 WHERE id = 1;"),
    loses(1, READ, ADD, "TRY INSERT INTO step VALUES ('new', 'x'); CATCH unique_violation THEN UPDATE t SET n = :n + 1 WHERE id = 1; END TRY;"),
    loses(1, READ, ADD, "UPDATE step SET next = 'x' WHERE state = 'no'; IF :rows = 0 THEN UPDATE t SET n = :n + random(1, 3) WHERE id = 1; END IF;"),
    loses(1, READ, "UPDATE t SET n = 15, m = 30 WHERE id = 1;", "UPDATE t SET m = :n * 2 WHERE id = 1;"),
    // What a `WHERE` has found, or has not.
    loses(1, "SELECT id FROM t WHERE owner IS NULL;", PAY, "UPDATE t SET owner = 1 WHERE id = :id;"),
    loses(0, "SELECT id FROM t WHERE owner IS NULL;", PAY, "UPDATE t SET owner = 1 WHERE id = :id AND owner IS NULL;"),
    loses(0, "SELECT id FROM t WHERE state = 'new';", PAY, "UPDATE t SET state = 'paid' WHERE id = :id;"),
    loses(1, "SELECT n FROM t WHERE id = 1 AND n >= 10;", "UPDATE t SET n = 9 WHERE id = 1;", "IF :rows > 0 THEN UPDATE t SET n = :n - 1 WHERE id = 1; END IF;"),
    loses(1, "SELECT 1 FROM t WHERE id = 1 AND owner > 0;", PAY, "IF :rows = 0 THEN UPDATE t SET owner = 1 WHERE id = 1; END IF;"),
    loses(2, MISS, CREATE, "UPDATE t SET n = coalesce(:n, 0) + 1 WHERE id = 3;"),
    loses(0, MISS, ADD, "UPDATE t SET n = coalesce(:n, 0) + 1 WHERE id = 1;"),
    loses(0, MISS, NOTHING, "INSERT INTO t (id, n, m) VALUES (3, 5, 0); UPDATE t SET n = coalesce(:n, 0) + 1 WHERE id = 3;"),
    loses(2, "SELECT coalesce((SELECT n FROM t WHERE id = 3), 0) AS n;", CREATE, "UPDATE t SET n = :n + 1 WHERE id = 3;"),
    loses(2, MISS, CREATE, "REPLACE INTO t (id, n, m) VALUES (3, coalesce(:n, 0) + 1, 0);").on("mysql"),
    loses(2, MISS, CREATE, "INSERT INTO t (id, n, m) VALUES (3, coalesce(:n, 0) + 1, 0) ON DUPLICATE KEY UPDATE n = VALUES(n);").on("mysql"),
    loses(0, MISS, CREATE, "IF :rows = 0 THEN INSERT INTO t (id, n, m) VALUES (3, 7, 0) ON CONFLICT (id) DO UPDATE SET n = excluded.n; ELSE UPDATE t SET n = 7 WHERE id = 3; END IF;").on("postgres"),
    // Aggregates.
    loses(1, "SELECT sum(n) AS total FROM t;", ADD, "UPDATE t SET n = :total + 1 WHERE id = 1;"),
    loses(0, "SELECT max(n) AS top FROM t;", ADD, "UPDATE t SET n = :top + 1 WHERE id = 1;"),
    loses(2, "SELECT coalesce(max(n), 0) AS n FROM t WHERE id = 3;", CREATE, "UPDATE t SET n = :n + 1 WHERE id = 3;"),
    loses(1, "SELECT id, sum(n) AS n FROM t WHERE id = 1 GROUP BY id;", ADD, "UPDATE t SET n = :n + 1 WHERE id = 1;"),
    // Loops.
    loses(1, "LET total = 0; FOR EACH SELECT n FROM t ORDER BY id DO LET total = :total + :n; END FOR;", ADD, "UPDATE t SET n = :total WHERE id = 1;"),
    loses(1, "FOR EACH SELECT id FROM t WHERE state = 'new' DO", PAY, "UPDATE t SET state = 'expired' WHERE id = :id; END FOR;"),
    loses(0, READ, ADD, "LET i = 0; WHILE :i < 3 AND :n > 0 DO SELECT next FROM step; LET i = :i + 1; END WHILE; UPDATE t SET n = :i WHERE id = 1;"),
    loses(1, "LET i = 1; LET total = 0; WHILE :i < 3 DO SELECT n FROM t WHERE id = :i; LET total = :total + :n; LET i = :i + 1; END WHILE;", ADD, "UPDATE t SET n = :total WHERE id = 1;"),
    loses(1, READ, ADD, "LET i = 2; WHILE :i > 0 DO UPDATE t SET n = :n + 1 WHERE id = :i; LET i = :i - 1; END WHILE;"),
    // Messages.
    loses(2, READ, ADD_TWICE, "SEND store(value = :n + 1);"),
    loses(1, READ, ADD, "SEND relay(amount = :n);"),
    loses(0, READ, ADD, "SEND store(value = :m);"),
    loses(0, READ, NOTHING, "UPDATE t SET n = 0 WHERE id = 1; SEND store(value = :n);"),
    // A row that is made anew.
    loses(1, "SELECT qty FROM line WHERE sku = 5;", "UPDATE line SET qty = qty + 2;", "DELETE FROM line; INSERT INTO line (sku, qty) VALUES (5, :qty + 1);"),
    loses(0, "SELECT qty FROM line WHERE sku = 5;", "UPDATE line SET qty = qty + 2;", "DELETE FROM line; INSERT INTO line (sku, qty) VALUES (6, :qty + 1);"),
    loses(0, "DELETE FROM line; SELECT qty FROM line WHERE sku = 5;", NOTHING, "INSERT INTO line (sku, qty) VALUES (5, coalesce(:qty, 0) + 9);"),
    loses(1, "SELECT qty FROM line WHERE sku = 5;", "REPLACE INTO line (sku, qty) VALUES (5, 2);", "REPLACE INTO line (sku, qty) VALUES (5, :qty + 1);").on("mysql"),
];

#[test]
fn each_probe_has_its_count_and_loses_nothing_alone() {
    for probe in PROBES {
        for model in
            ["postgres", "mysql"].into_iter().filter(|&model| probe.model.is_none_or(|own| own == model))
        {
            let result = simulate(&probe.scenario(model), 1).remove(0);
            assert_eq!((result.lost_updates, result.failed), (probe.lost, 0), "{model}: {probe:?}");
            let in_turn = probe.scenario(model).replace("'500ms'", "'5s'");
            assert_eq!(simulate(&in_turn, 1)[0].lost_updates, 0, "{model}, in turn: {probe:?}");
        }
    }
}

#[test]
fn an_oversell_is_no_lost_update() {
    let lab = Lab::from_text(include_str!("../data/explain/oversell_is_no_lost_update.toml"));
    assert_eq!(lab.check("naive").unwrap().violations, ["not_oversold"]);
}

#[test]
fn a_pasted_log_is_pointed_out() {
    let log = include_str!("../data/explain/pasted_log.toml");
    for (text, is_noted) in [(log, true), (&log.replace("quantity = 2", "quantity = :quantity + 1"), false)] {
        let lab = Lab::from_text(text);
        for notes in [lab.run("naive", 1).unwrap().notes, lab.check("naive").unwrap().notes] {
            assert_eq!(
                notes.iter().any(|note| note.starts_with("Nothing that `add` reads")),
                is_noted,
                "{text}"
            );
        }
    }
}

#[test]
fn an_invariant_that_names_what_cannot_be_is_an_error() {
    let misspelt = include_str!("../data/explain/misspelt_effect.toml");
    let effect_is_right = misspelt.replace("charge_card", "charge card");
    let with = |condition| effect_is_right.replace("outcome = 'OK'", condition);
    for (text, suggestion) in [
        (misspelt.to_owned(), "charge card"),
        (effect_is_right.clone(), "ok"),
        (with("name IN ('pay', 'pays')"), "pay"),
        (with("'dedlock_detected' <> error"), "deadlock_detected"),
    ] {
        let ended = Folder::with(&text).racelab("check a.toml");
        assert!(
            ended.code == 2 && ended.stderr.contains(&format!("did you mean `{suggestion}`?")),
            "{}",
            ended.stderr
        );
    }
    let only_in_a_variant = with("outcome = 'ok'").replace("name = 'charge card'", "name = 'refund'")
        + "[strategy.undo]\nscript.pay = \"EFFECT 'refund';\"";
    assert_eq!(Folder::with(&only_in_a_variant).racelab("run a.toml -s naive").stderr, "");
}
