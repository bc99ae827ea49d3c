//! MySQL's packets.

use std::io;

use mysql::consts::StatusFlags;
use mysql_common::constants::MAX_PAYLOAD_LEN;
use mysql_common::io::ParseBuf;

use crate::proxy::Failure;
use crate::proxy::wire::{Wire, malformed};
use crate::server::mysql::condition;
use crate::sql::Condition;

pub const OK: u8 = 0x00;
pub const MORE_DATA: u8 = 0x01;
/// It also starts a request to switch the authentication plugin.
pub const EOF: u8 = 0xfe;
pub const ERR: u8 = 0xff;

/// A wire whose packets are numbered.
pub struct Packets {
    pub wire: Wire,
    sequence: u8,
}

impl Packets {
    pub fn new(wire: Wire) -> Self {
        Self { wire, sequence: 0 }
    }

    /// Reads a payload, which is several packets if it is long.
    pub fn read(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut payload = Vec::new();
        loop {
            let [low, middle, high, sequence] = self.wire.array()?;
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            self.sequence = sequence.wrapping_add(1);
            self.wire.append(length, &mut payload, limit)?;
            if length < MAX_PAYLOAD_LEN {
                return Ok(payload);
            }
        }
    }

    pub fn write(&mut self, payload: &[u8]) {
        let end = payload.len().is_multiple_of(MAX_PAYLOAD_LEN).then_some(&[][..]);
        for part in payload.chunks(MAX_PAYLOAD_LEN).chain(end) {
            self.wire.out.extend_from_slice(&(part.len() as u32).to_le_bytes()[..3]);
            self.wire.out.push(self.sequence);
            self.wire.out.extend_from_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
        }
    }

    /// Writes the first packet of an exchange.
    pub fn command(&mut self, payload: &[u8]) {
        self.sequence = 0;
        self.write(payload);
    }
}

/// What an OK or EOF packet says.
pub struct End {
    pub affected: u64,
    pub flags: StatusFlags,
    /// Where the flags stand in the packet.
    pub offset: usize,
}

impl End {
    pub fn parse(payload: &[u8]) -> io::Result<Self> {
        let read = |mut fields: ParseBuf| {
            let affected = match fields.checked_eat_u8()? {
                OK => (fields.checked_eat_lenenc_int()?, fields.checked_eat_lenenc_int()?).0,
                EOF => fields.checked_eat_u16_le().map(|_warnings| 0)?,
                _ => return None,
            };
            let offset = payload.len() - fields.len();
            Some(Self {
                affected,
                flags: StatusFlags::from_bits_retain(fields.checked_eat_u16_le()?),
                offset,
            })
        };
        read(ParseBuf(payload)).ok_or_else(malformed)
    }
}

/// Whether a packet ends a list of columns or rows. A row that starts with the same byte is longer.
pub fn is_eof(payload: &[u8]) -> bool {
    payload.first() == Some(&EOF) && payload.len() < 9
}

pub fn ok(flags: StatusFlags) -> Vec<u8> {
    [&[OK, 0, 0][..], &flags.bits().to_le_bytes(), &[0, 0]].concat()
}

pub fn error(code: u16, state: &str, message: &str) -> Vec<u8> {
    [&[ERR][..], &code.to_le_bytes(), b"#", state.as_bytes(), message.as_bytes()].concat()
}

/// The failure that a packet reports, if it is an error.
pub fn failure(payload: &[u8]) -> Option<Failure> {
    let [ERR, low, high, rest @ ..] = payload else { return None };
    let message = rest.strip_prefix(b"#").and_then(|rest| rest.get(5..)).unwrap_or(rest);
    Some(Failure {
        condition: condition(u16::from_le_bytes([*low, *high])),
        message: String::from_utf8_lossy(message).into(),
        original: Some(payload.to_vec()),
    })
}

pub fn from_failure(failure: &Failure) -> Vec<u8> {
    const UNKNOWN_ERROR: u16 = 1105;
    let (code, state) = match (&failure.original, failure.condition) {
        (Some(payload), _) => return payload.clone(),
        (_, None) => (1227, "42000"),
        // Applications for MySQL know only a deadlock as a reason to try again.
        (_, Some(Condition::SerializationFailure | Condition::DeadlockDetected)) => (1213, "40001"),
        (_, wanted) => {
            let code = (1000..5000).find(|&code| condition(code) == wanted).unwrap_or(UNKNOWN_ERROR);
            (code, if wanted == Some(Condition::UniqueViolation) { "23000" } else { "HY000" })
        }
    };
    error(code, state, &failure.message)
}
