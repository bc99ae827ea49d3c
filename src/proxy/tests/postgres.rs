use std::io;
use std::sync::mpsc::Sender;
use std::thread;

use postgres::error::SqlState;
use postgres::{Client, NoTls};

use super::{Bench, PASSWORD, Playback, SERVER_PASSWORD};
use crate::proxy::postgres::message::{Fields, Message, put, read_body};
use crate::proxy::statement::{Answer, Text};
use crate::proxy::wire::{LIMIT, Wire};
use crate::proxy::{Event, Failure, Status};
use crate::sql::{Condition, Dialect, Value};

pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, tag, &[body]);
    out
}

/// Messages that have no body.
pub fn bare(tags: &str) -> Vec<u8> {
    tags.bytes().flat_map(|tag| message(tag, &[])).collect()
}

/// Parse, Bind and Execute of the unnamed statement, with binary values of these types.
pub fn execute(sql: &str, values: &[(u32, &[u8])]) -> Vec<u8> {
    let count = (values.len() as u16).to_be_bytes();
    let types: Vec<_> = values.iter().flat_map(|(oid, _)| oid.to_be_bytes()).collect();
    let values: Vec<_> =
        values.iter().flat_map(|(_, raw)| [&(raw.len() as u32).to_be_bytes()[..], raw].concat()).collect();
    [
        message(b'P', &[b"\0", sql.as_bytes(), b"\0", &count, &types].concat()),
        message(b'B', &[&[0, 0, 0, 1, 0, 1][..], &count, &values, &[0, 0]].concat()),
        message(b'E', &[0; 5]),
    ]
    .concat()
}

pub fn done(tag: &str, status: u8) -> Vec<u8> {
    [message(b'C', &[tag.as_bytes(), b"\0"].concat()), message(b'Z', &[status])].concat()
}

pub fn duplicate(status: u8) -> Vec<u8> {
    [message(b'E', b"SERROR\0C23505\0Mduplicate\0nkey\0\0"), message(b'Z', &[status])].concat()
}

/// A description of one column of integers, and a row with a 7.
pub fn seven() -> Vec<u8> {
    let column = [&b"\0\x01n\0"[..], &[0; 6], &23_u32.to_be_bytes(), &[0; 8]].concat();
    [message(b'T', &column), message(b'D', b"\0\x01\0\0\0\x017")].concat()
}

/// The reply to a statement of the proxy's own.
pub fn own(tag: &str, status: u8) -> Vec<u8> {
    [bare("3312n"), done(tag, status)].concat()
}

fn messages(bytes: &[u8]) -> Vec<(char, &[u8])> {
    let (mut fields, mut all) = (Fields(bytes), Vec::new());
    while let Ok([tag]) = fields.bytes(1) {
        let length = fields.u32().unwrap() as usize;
        all.push((char::from(*tag), fields.bytes(length - 4).unwrap()));
    }
    all
}

fn tags(bytes: &[u8]) -> String {
    messages(bytes).into_iter().map(|(tag, _)| tag).collect()
}

fn play(client: &[Vec<u8>], server: &[Vec<u8>]) -> Playback {
    Playback::new(Dialect::Postgres, client.concat(), server.concat())
}

/// Lets every statement through, and returns them.
fn pass(playback: &mut Playback) -> Vec<String> {
    let mut statements = Vec::new();
    while let Ok(Some(text)) = playback.conversation.next() {
        playback.conversation.run(0).ok();
        playback.conversation.answer(Answer::Reply).unwrap();
        statements.push(text.sql);
    }
    statements
}

#[test]
fn a_pipeline_is_one_transaction() {
    let client = [execute("INSERT 1", &[]), execute("INSERT 2", &[]), bare("S")];
    let inserted = [bare("12n"), done("INSERT 0 1", b'T')].concat();
    let mut playback = play(&client, &[own("BEGIN", b'T'), inserted.clone(), inserted, own("COMMIT", b'I')]);
    assert_eq!(pass(&mut playback), ["BEGIN", "INSERT 1", "INSERT 2", "COMMIT"]);
    let heard = playback.client.take();
    assert_eq!(tags(&heard), "12C12CZ");
    assert!(heard.ends_with(b"I"));
}

#[test]
fn an_error_skips_the_rest_of_a_pipeline() {
    let client = [execute("INSERT 1", &[]), execute("INSERT 2", &[]), bare("S")];
    let mut playback =
        play(&client, &[own("BEGIN", b'T'), bare("12n"), duplicate(b'E'), own("ROLLBACK", b'I')]);
    assert_eq!(pass(&mut playback), ["BEGIN", "INSERT 1", "ROLLBACK"]);
    assert_eq!(playback.client.take(), [bare("12"), duplicate(b'I')].concat());
}

#[test]
fn begin_and_the_first_statement_are_two() {
    let client = [execute("BEGIN", &[]), execute("SELECT", &[]), bare("S"), execute("", &[]), bare("S")];
    let server = [
        bare("12n"),
        done("BEGIN", b'T'),
        bare("12"),
        seven(),
        done("SELECT 1", b'T'),
        bare("12nI"),
        message(b'Z', b"T"),
    ];
    let mut playback = play(&client, &server);
    assert_eq!(pass(&mut playback), ["BEGIN", "SELECT"]);
    assert_eq!(tags(&playback.client.take()), "12C12DCZ12IZ");
}

#[test]
fn the_client_sees_nothing_of_a_transaction_around_its_write() {
    let server = [own("BEGIN", b'T'), bare("12"), seven(), done("UPDATE 1", b'T'), own("COMMIT", b'I')];
    let mut playback = play(&[execute("UPDATE", &[]), bare("S")], &server);
    assert_eq!((playback.next(), playback.server.take()), ("UPDATE".to_owned(), Vec::new()));
    let connection = playback.conversation.connection();
    connection.inject("BEGIN").unwrap();
    let rows = playback.conversation.run(1).unwrap();
    assert_eq!((rows.columns, rows.rows, rows.count), (vec!["n".to_owned()], vec![vec![Value::Int(7)]], 1));
    assert_eq!((connection.status(), playback.client.take()), (Status::InTransaction, Vec::new()));
    connection.inject("COMMIT").unwrap();
    playback.conversation.answer(Answer::Reply).unwrap();
    assert_eq!(
        playback.client.take(),
        [bare("12"), message(b'D', b"\0\x01\0\0\0\x017"), done("UPDATE 1", b'I')].concat()
    );
    assert!(!tags(&playback.server.take()).contains('Q'), "a simple query destroys the unnamed statement");
}

#[test]
fn a_failed_commit_takes_the_place_of_the_rows() {
    let server = [bare("12"), seven(), done("UPDATE 1", b'T'), bare("3312n"), duplicate(b'I')];
    let mut playback = play(&[execute("UPDATE", &[]), bare("S")], &server);
    playback.next();
    playback.conversation.run(0).unwrap();
    let failure = playback.conversation.connection().inject("COMMIT").unwrap_err();
    assert_eq!(failure.condition, Some(Condition::UniqueViolation));
    playback.conversation.answer(Answer::Failure(&failure)).unwrap();
    assert_eq!(playback.client.take(), [bare("12"), duplicate(b'I')].concat());
}

#[test]
fn a_pretended_statement_is_prepared_and_not_run() {
    let mut playback = play(&[execute("begin", &[]), bare("S")], &[bare("12"), message(b'Z', b"I")]);
    playback.next();
    playback.conversation.connection().show_status(Some(Status::InTransaction));
    playback.conversation.answer(Answer::Done).unwrap();
    assert_eq!(tags(&playback.server.take()), "PBS");
    assert_eq!(playback.client.take(), [bare("12"), done("BEGIN", b'T')].concat());
}

#[test]
fn preparing_leaves_the_snapshot_to_the_statement() {
    let client = [message(b'Q', b"BEGIN; SET LOCAL a = 1\0"), message(b'P', b"s\0SELECT\0\0\0"), bare("S")];
    let anew = [own("ROLLBACK", b'I'), own("BEGIN", b'T'), own("SET", b'T')].concat();
    let mut playback = play(&client, &[done("SET", b'T'), bare("1"), message(b'Z', b"T"), anew]);
    assert_eq!(pass(&mut playback).len(), 1);
    let heard = playback.server.take();
    let parses = messages(&heard).into_iter().filter(|(tag, _)| *tag == 'P');
    let parsed: Vec<_> =
        parses.map(|(_, body)| str::from_utf8(body).unwrap().split('\0').nth(1).unwrap()).collect();
    assert_eq!(parsed, ["SELECT", "ROLLBACK", "BEGIN", "SET LOCAL a = 1"]);
    assert_eq!(tags(&playback.client.take()), "CZ1Z");
}

/// The bytes are what the types' `send` functions give on PostgreSQL 15.
pub const VALUES: [(u32, &str, &str); 12] = [
    (20, "fffffffffffffffb", "(-5)"),
    (16, "01", "TRUE"),
    (25, "6f27785c", r"'o''x\'"),
    (17, "00ff", r"'\x00ff'::bytea"),
    (700, "3dcccccd", "'0.1'::float4"),
    (1700, "0002000040000003000c0d48", "(-12.340)"),
    (1700, "0001fffe0000000603e8", "0.000010"),
    (1700, "00010007000000000064", "'1000000000000000000000000000000'::numeric"),
    (1184, "000000141dd76001", "'2000-01-02 00:00:00.000001+00'::timestamptz"),
    (1186, "00000000004c4b400000000100000002", "'2 mons 1 day 00:00:05'::interval"),
    (3802, "017b7d", "'{}'::jsonb"),
    (1009, "0000000100000001000000190000000200000001000000026122ffffffff", r#"'{"a\"",NULL}'::text[]"#),
];

#[test]
fn binary_values_become_literals() {
    let shown = |oid, raw: &str| {
        let client = [execute("$1", &[(oid, &hex::decode(raw).unwrap())]), bare("S")];
        play(&client, &[]).conversation.next().unwrap().unwrap()
    };
    for (oid, raw, literal) in VALUES {
        assert_eq!(shown(oid, raw), Text::exact(literal));
    }
    assert_eq!(shown(0, "00000001"), Text::inexact(r"'\x00000001'"));
}

/// Wants its password in clear text, and says that each simple query is done.
fn mock(mut wire: Wire, log: &Sender<String>) -> io::Result<()> {
    let words = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', " ").trim().to_owned();
    let note = |line| log.send(line).map_err(io::Error::other);
    note(words(&read_body(&mut wire, LIMIT)?[4..]))?;
    wire.out.extend(message(b'R', &[0, 0, 0, 3]));
    assert_eq!(words(&Message::read(&mut wire, LIMIT)?.body), SERVER_PASSWORD);
    wire.out.extend(
        [message(b'R', &[0; 4]), message(b'K', &[0, 0, 0, 42, 1, 2, 3, 4]), message(b'Z', b"I")].concat(),
    );
    let mut status = b'I';
    loop {
        let request = Message::read(&mut wire, LIMIT)?;
        let sql = words(&request.body);
        match request.tag {
            b'Q' => {
                status = if sql == "BEGIN" || status == b'T' && sql != "ROLLBACK" { b'T' } else { b'I' };
                wire.out.extend(done(&sql, status));
                note(sql)?;
            }
            b'S' => wire.out.extend(message(b'Z', &[status])),
            _ => return Ok(()),
        }
    }
}

fn connect(port: u16, password: &str) -> Result<Client, postgres::Error> {
    Client::connect(&format!("postgres://admin:{password}@127.0.0.1:{port}/production"), NoTls)
}

#[test]
fn a_wrong_password_never_reaches_the_server() {
    let bench = Bench::new(Dialect::Postgres, mock);
    let error = connect(bench.proxy.port(), "guess").err().unwrap();
    assert_eq!(error.code(), Some(&SqlState::INVALID_PASSWORD));
    bench.settle();
    assert!(bench.proxy.trouble().unwrap().contains("wrong password"));
    assert!(bench.log().is_empty());
}

#[test]
fn a_client_reaches_only_the_database_of_the_run() {
    let bench = Bench::new(Dialect::Postgres, mock);
    let mut client = connect(bench.proxy.port(), PASSWORD).unwrap();
    let error = client.batch_execute("DROP DATABASE production").unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
    client.batch_execute("SELECT").unwrap();
    assert_eq!(bench.log(), ["client_encoding UTF8 user owner database run", "SELECT"]);
    assert_eq!(bench.proxy.statements(), 2);
}

#[test]
fn a_transaction_outlives_its_client_until_it_is_closed() {
    let bench = Bench::new(Dialect::Postgres, mock);
    bench.proxy.hold(true);
    let port = bench.proxy.port();
    let client = thread::spawn(move || {
        let mut client = connect(port, PASSWORD).unwrap();
        client.batch_execute("BEGIN").unwrap();
        client.batch_execute("UPDATE").unwrap_err().code().cloned()
    });
    let begin = bench.statement();
    assert_eq!((begin.sql(), begin.is_exact(), begin.connection().id()), ("BEGIN", true, 42));
    assert_eq!(bench.log().len(), 1, "only the login has reached the server");
    begin.deliver();
    bench.statement().fail(&Failure::new(Condition::SerializationFailure, "try again"));
    assert_eq!(client.join().unwrap(), Some(SqlState::T_R_SERIALIZATION_FAILURE));
    let Ok(Event::Closed(connection)) = bench.events.recv() else { panic!("the client is still there") };
    assert_eq!((connection.status(), bench.log()), (Status::InTransaction, vec!["BEGIN".to_owned()]));
    connection.close();
    assert_eq!(bench.log(), ["ROLLBACK", "DISCARD ALL", "RESET ROLE"]);
    connect(port, PASSWORD).unwrap();
    assert!(!bench.log().iter().any(|line| line.contains("user")), "the backend is used again");
}

#[test]
fn a_settled_proxy_has_reported_a_client_that_has_gone() {
    let bench = Bench::new(Dialect::Postgres, mock);
    bench.proxy.hold(true);
    for _ in 0..20 {
        let client = connect(bench.proxy.port(), PASSWORD).unwrap();
        bench.settle();
        assert!(bench.events.try_recv().is_err());
        client.close().unwrap();
        bench.settle();
        assert!(matches!(bench.events.try_recv(), Ok(Event::Closed(_))));
    }
}
