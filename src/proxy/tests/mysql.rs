use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::mpsc::Sender;

use mysql::prelude::Queryable;
use mysql::{ChangeUserOpts, Conn, OptsBuilder};
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakeResponse;
use mysql_common::scramble::scramble_native;

use super::{Bench, PASSWORD, Playback, SERVER_PASSWORD};
use crate::proxy::mysql::packet::Packets;
use crate::proxy::statement::Answer;
use crate::proxy::wire::{LIMIT, Wire};
use crate::proxy::{Failure, Status};
use crate::sql::{Condition, Dialect, Value};

pub const OK: &[u8] = b"\0\0\0\x02\0\0\0";
pub const OK_IN_TRANSACTION: &[u8] = b"\0\0\0\x03\0\0\0";
pub const EOF: &[u8] = b"\xfe\0\0\x02\0";
pub const DEADLOCK: &[u8] = b"\xff\xbd\x04#40001Deadlock";
/// The definition of an integer column `n`.
pub const COLUMN: &[u8] = b"\x03def\0\0\0\x01n\0\x0c\x3f\0\x0b\0\0\0\x03\0\0\0\0\0";

/// Packets that are numbered from `first`.
pub fn packets(first: u8, payloads: &[&[u8]]) -> Vec<u8> {
    let frame = |(payload, number): (&&[u8], u8)| [&[payload.len() as u8, 0, 0, number], *payload].concat();
    payloads.iter().zip(first..).flat_map(frame).collect()
}

pub fn commands(payloads: &[&[u8]]) -> Vec<u8> {
    payloads.iter().flat_map(|payload| packets(0, &[payload])).collect()
}

/// Statement 1 has two parameters and no columns.
pub fn prepared() -> Vec<u8> {
    packets(1, &[b"\0\x01\0\0\0\0\0\x02\0\0\0\0", COLUMN, COLUMN, EOF])
}

/// COM_STMT_EXECUTE of statement 1, from its bits for `NULL` on.
pub fn execute(values: &[u8]) -> Vec<u8> {
    [b"\x17\x01\0\0\0\0\x01\0\0\0", values].concat()
}

#[test]
fn the_client_sees_nothing_of_a_transaction_around_its_write() {
    let server = [OK_IN_TRANSACTION, b"\0\x02\x09\x03\0\0\0", OK].map(|reply| packets(1, &[reply])).concat();
    let mut playback = Playback::new(Dialect::Mysql, commands(&[b"\x03INSERT"]), server);
    assert_eq!((playback.next(), playback.server.take()), ("INSERT".to_owned(), Vec::new()));
    playback.client.take();
    let connection = playback.conversation.connection();
    connection.inject("BEGIN").unwrap();
    assert_eq!(playback.conversation.run(0).unwrap().count, 2);
    assert_eq!((connection.status(), playback.client.take()), (Status::InTransaction, Vec::new()));
    connection.inject("COMMIT").unwrap();
    playback.conversation.answer(Answer::Reply).unwrap();
    assert_eq!(playback.client.take(), packets(1, &[b"\0\x02\x09\x02\0\0\0"]));
}

#[test]
fn an_error_can_end_the_transaction() {
    let server = [OK_IN_TRANSACTION, DEADLOCK, OK].map(|reply| packets(1, &[reply])).concat();
    let connection = Playback::new(Dialect::Mysql, Vec::new(), server).conversation.connection();
    connection.inject("BEGIN").unwrap();
    assert_eq!(connection.inject("UPDATE").unwrap_err().condition, Some(Condition::DeadlockDetected));
    assert_eq!((connection.status(), connection.autocommits()), (Status::Idle, true));
}

#[test]
fn an_execution_is_complete_though_the_server_missed_the_last() {
    let (first, second) = (execute(b"\0\x01\x01\0\xfd\0\xfb\x02'\\"), execute(b"\0\0\x05"));
    let client = commands(&[b"\x16SELECT ?, ?", &first, b"\x18\x01\0\0\0\x01\0ab", &second]);
    let server = [prepared(), packets(1, &[b"\x01", COLUMN, EOF, b"\0\0\x07\0\0\0", EOF])].concat();
    let mut playback = Playback::new(Dialect::Mysql, client, server);
    assert_eq!(playback.next(), r"SELECT -5, '''\\'");
    playback.client.take();
    playback
        .conversation
        .answer(Answer::Failure(&Failure::new(Condition::DeadlockDetected, "Deadlock")))
        .unwrap();
    assert_eq!(playback.client.take(), packets(1, &[DEADLOCK]));
    assert_eq!(playback.next(), "SELECT 5, 'ab'");
    playback.server.take();
    assert_eq!(playback.conversation.run(1).unwrap().rows, [[Value::Int(7)]]);
    assert_eq!(playback.server.take(), commands(&[&execute(b"\0\x01\x01\0\xfd\0\x05\x02ab")]));
}

/// Says that each command is done.
fn mock(wire: Wire, log: &Sender<String>) -> io::Result<()> {
    const NONCE: &[u8] = b"abcdefghijklmnopqrst";
    let mut client = Packets::new(wire);
    let note = |line: &[u8]| log.send(String::from_utf8_lossy(line).into()).map_err(io::Error::other);
    let (head, flags) = (b"\x0a8.4.0\0\x2a\0\0\0", b"\0\x0f\xa2\x2d\x02\0\x0f\0\x15");
    client.write(&[head, &NONCE[..8], flags, &[0; 10], &NONCE[8..], b"\0mysql_native_password\0"].concat());
    let payload = client.read(LIMIT)?;
    let response: HandshakeResponse = ParseBuf(&payload).parse(())?;
    assert_eq!(response.scramble_buf(), scramble_native(NONCE, SERVER_PASSWORD.as_bytes()).unwrap());
    note(&[response.user(), b" in ", response.db_name().unwrap()].concat())?;
    loop {
        client.write(OK);
        match &client.read(LIMIT)?[..] {
            [0x03, sql @ ..] => note(sql)?,
            [0x1f] => {}
            other => return if other == [0x01] { Ok(()) } else { note(other) },
        }
    }
}

fn connect(bench: &Bench, password: &str) -> mysql::Result<Conn> {
    let place = OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(bench.proxy.port());
    let login = place.user(Some("root")).pass(Some(password)).db_name(Some("production"));
    Conn::new(login.prefer_socket(false).max_allowed_packet(Some(LIMIT)))
}

fn code<T>(outcome: mysql::Result<T>) -> Option<u16> {
    if let Err(mysql::Error::MySqlError(error)) = outcome { Some(error.code) } else { None }
}

#[test]
fn a_wrong_password_is_turned_away() {
    let bench = Bench::new(Dialect::Mysql, mock);
    for password in ["guess", "", SERVER_PASSWORD] {
        assert_eq!(code(connect(&bench, password)), Some(1045));
    }
    assert_eq!(bench.log(), ["owner in run"], "only the probe has reached the server");
    let change = ChangeUserOpts::new().with_pass(Some("guess".to_owned()));
    assert_eq!(code(connect(&bench, PASSWORD).unwrap().change_user(change)), Some(1045));
}

#[test]
fn a_client_reaches_only_the_database_of_the_run() {
    let bench = Bench::new(Dialect::Mysql, mock);
    let mut client = connect(&bench, PASSWORD).unwrap();
    client.select_db("production").unwrap();
    client.query_drop("/* now */ use `production`;").unwrap();
    for sql in ["SELECT 1; USE production", "DO 1; /*!USE production */", "DROP DATABASE production"] {
        assert_eq!(code(client.query_drop(sql)), Some(1227), "{sql}");
    }
    assert_eq!(code(client.query_drop("KILL 41")), Some(1094));
    client.query_drop(format!("KILL QUERY {}", client.connection_id())).unwrap();
    assert_eq!(bench.log(), ["owner in run", "owner in run", "KILL QUERY 42"]);
    client.change_user(ChangeUserOpts::new().with_db_name(Some("production".to_owned()))).unwrap();
    assert!(matches!(&bench.log()[..], [only] if only.starts_with("SET character_set_client")));
}

#[test]
fn a_wrong_sha2_scramble_gets_a_second_try() {
    let bench = Bench::new(Dialect::Mysql, mock);
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, bench.proxy.port())).unwrap();
    let mut proxy = Packets::new(Wire::new(Box::new(stream)));
    proxy.read(LIMIT).unwrap();
    proxy.write(&[&b"\0\x82\x08\0"[..], &[0; 28], b"app\0\x02xycaching_sha2_password\0"].concat());
    let switch = proxy.read(LIMIT).unwrap();
    let nonce = &switch.strip_prefix(b"\xfemysql_native_password\0").unwrap()[..20];
    proxy.write(&scramble_native(nonce, PASSWORD.as_bytes()).unwrap());
    assert_eq!(proxy.read(LIMIT).unwrap(), OK);
}
