//! Damages what clients and servers say, and checks that the proxy ends, in bounds and without a panic.
//!
//! For a longer run: `RACELAB_FUZZ_CASES=1000000 cargo test --lib proxy::tests::fuzz`.

use std::panic;

use super::mysql::{COLUMN, DEADLOCK, EOF, OK, commands, packets, prepared};
use super::postgres::{VALUES, bare, done, duplicate, execute, message, own, seven};
use super::{PASSWORD, Playback, recording, upstream};
use crate::proxy::statement::Answer;
use crate::proxy::wire::{LIMIT, LOGIN_LIMIT};
use crate::proxy::{Failure, Shared, mysql, postgres};
use crate::sql::{Condition, Dialect};

/// The choices of one case, which its number fixes.
struct Dice(u64, u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.1 += 1;
        (xxhash_rust::xxh3::xxh3_64_with_seed(&self.1.to_le_bytes(), self.0) % bound as u64) as usize
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Changes a few bytes. Most damage keeps the length, and so the frames, intact.
    fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        for _ in 0..self.below(4) {
            let at = self.below(bytes.len() + 1);
            match (self.below(12), bytes.get_mut(at)) {
                (0, _) => bytes.truncate(at),
                (1, _) | (_, None) => bytes.insert(at, self.below(256) as u8),
                (2..6, Some(byte)) => *byte = self.pick(&[0, 1, 0x7f, 0x80, 0xfb, 0xfe, 0xff]),
                (_, Some(byte)) => *byte = self.below(256) as u8,
            }
        }
        bytes
    }

    /// A few exchanges, as the client's bytes and the server's.
    fn exchanges(&mut self, choices: &[(Vec<u8>, Vec<u8>)]) -> (Vec<u8>, Vec<u8>) {
        let (client, server): (Vec<_>, Vec<_>) = (0..=self.below(5)).map(|_| self.pick(choices)).unzip();
        (self.damage(client.concat()), self.damage(server.concat()))
    }
}

fn for_each_case(check: fn(&mut Dice)) {
    let cases = std::env::var("RACELAB_FUZZ_CASES").map_or(2000, |cases| cases.parse().unwrap());
    for case in 0..cases {
        assert!(panic::catch_unwind(|| check(&mut Dice(case, 0))).is_ok(), "case {case}");
    }
}

fn converse(dice: &mut Dice, dialect: Dialect, (client, server): (Vec<u8>, Vec<u8>)) {
    let size = client.len() + server.len();
    let Playback { mut conversation, client, server } = Playback::new(dialect, client, server);
    let (failure, mut statements) = (Failure::new(Condition::SerializationFailure, "try again"), 0);
    while let Ok(Some(text)) = conversation.next() {
        statements += 1;
        assert!(statements <= size && text.sql.len() <= LOGIN_LIMIT);
        let choice = dice.below(12);
        if choice > 1 {
            conversation.run(2).ok();
        }
        let answer = match choice {
            0 => Answer::Done,
            1 | 2 => Answer::Failure(&failure),
            _ => Answer::Reply,
        };
        if conversation.answer(answer).is_err() {
            break;
        }
    }
    assert!(client.take().len() + server.take().len() <= LOGIN_LIMIT);
}

#[test]
fn postgres_messages() {
    for_each_case(|dice| {
        const OTHER_TYPES: [u32; 14] =
            [0, 21, 26, 701, 1007, 1082, 1083, 1114, 1266, 1562, 2950, 3904, 3908, 3912];
        let (oid, raw, _) = dice.pick(&VALUES);
        let oid = if dice.below(2) == 0 { oid } else { dice.pick(&OTHER_TYPES) };
        let raw = dice.damage(hex::decode(raw).unwrap());
        let select = execute("SELECT $1, '$1'", &[(oid, &raw)]);
        let selected = [bare("12"), seven(), done("SELECT 1", b'I')].concat();
        let column =
            [&b"\0\x01n\0"[..], &[0; 6], &oid.to_be_bytes(), &[0; 7], &[dice.pick(&[0, 1])]].concat();
        let row = [&[0, 1][..], &(raw.len() as u32).to_be_bytes(), &raw].concat();
        let choices = [
            ([select.clone(), bare("S")].concat(), selected.clone()),
            (
                [select.clone(), select, bare("HS")].concat(),
                [own("BEGIN", b'T'), selected.clone(), selected, own("COMMIT", b'I')].concat(),
            ),
            (
                message(b'Q', b"TABLE t\0"),
                [message(b'T', &column), message(b'D', &row), done("SELECT 1", b'T')].concat(),
            ),
            (message(b'Q', b"DEALLOCATE \"s\"\0"), duplicate(b'E')),
            (
                [
                    message(b'P', b"s\0SELECT $1\0\0\0"),
                    message(b'D', b"Ss\0"),
                    message(b'C', b"P\0"),
                    bare("H"),
                ]
                .concat(),
                [bare("1"), message(b't', b"\0\x01\0\0\0\x17"), bare("n3"), message(b'Z', b"I")].concat(),
            ),
            (
                [message(b'Q', b"COPY\0"), message(b'd', b"1\n"), bare("c")].concat(),
                [bare("G"), done("COPY 1", b'I')].concat(),
            ),
            (message(b'F', &[0; 10]), [bare("VA"), message(b'Z', b"I")].concat()),
        ];
        let bytes = dice.exchanges(&choices);
        converse(dice, Dialect::Postgres, bytes);
    });
}

#[test]
fn mysql_packets() {
    for_each_case(|dice| {
        let ty =
            dice.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 245, 246, 252, 253, 255]);
        let value = dice.damage(b"\x0c\x01\x02\0\0\0\x03\x04\x05\x06\0\0\0".to_vec());
        let execute = super::mysql::execute(&[&[0, 1, 1, 0x80, ty, 0, 9][..], &value].concat());
        let mut column = COLUMN.to_vec();
        column[COLUMN.len() - 6] = ty;
        let rows = |row: &[u8]| packets(1, &[b"\x01", &column, EOF, row, EOF]);
        let choices = [
            (
                commands(&[b"\x16SELECT ?, ?", b"\x18\x01\0\0\0\x02\0ab", &execute]),
                [prepared(), rows(&[&[0, 0][..], &value].concat())].concat(),
            ),
            (commands(&[b"\x03SELECT 'a\\''"]), rows(&value)),
            (commands(&[b"\x03CALL p"]), packets(1, &[b"\0\0\0\x0a\0\0\0", DEADLOCK, OK])),
            (commands(&[b"\x03USE a", b"\x03KILL QUERY 1", b"\x02a", b"\x19\x01\0\0\0"]), Vec::new()),
            (commands(&[b"\x1f", b"\x1a\x01\0\0\0", b"\x1c\x01\0\0\0"]), packets(1, &[OK, OK, EOF])),
            (commands(&[b"\x11root\0", &[0; 20]]), Vec::new()),
        ];
        let bytes = dice.exchanges(&choices);
        converse(dice, Dialect::Mysql, bytes);
    });
}

#[test]
fn logins() {
    for_each_case(|dice| {
        let shared = Shared::new(upstream(Dialect::Postgres, Vec::new()), PASSWORD, Box::new(drop));
        let first =
            dice.pick(&[&b""[..], b"\0\0\0\x08\x04\xd2\x16\x2f", b"\0\0\0\x10\x04\xd2\x16\x2e12345678"]);
        let startup =
            [first, &message(0, b"\0\x03\0\x02user\0a\0_pq_.b\0c\0\0")[1..], &message(b'p', b"md5\0")];
        let accepted = postgres::accept(recording(dice.damage(startup.concat())).0, &shared);
        assert!(!accepted.is_ok_and(|conversation| conversation.is_some()));

        let response = [&b"\x08\x82\x08\0"[..], &[0; 28], b"a\0\x02xyb\0caching_sha2_password\0"].concat();
        assert!(!mysql::admits(recording(dice.damage(packets(1, &[&response, b"xy"]))).0));
    });
}

#[test]
fn a_message_past_the_limit_is_refused_at_once() {
    let client = [&b"Q"[..], &(LIMIT as u32 + 5).to_be_bytes()].concat();
    let error = Playback::new(Dialect::Postgres, client, Vec::new()).conversation.next().unwrap_err();
    assert!(error.to_string().contains("limit"), "{error}");
}
