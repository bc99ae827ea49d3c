//! Bit operators, hashes and encodings.

use md5::{Digest, Md5};

use super::Kind::{Any, Bits, Int, Number, Text};
use super::{Arguments, Function, Outcome, bigint, count, function, int, like_first, mysql, postgres, text};
use crate::sql::value::number;
use crate::sql::{Condition, Dialect, IntType, SqlError, Type, Value};

const UNSIGNED: Type = Type::Int(IntType::UNSIGNED);

pub static FUNCTIONS: &[Function] = &[
    postgres("&", &[Bits, Bits], wider, |a| bitwise(|a, b| a & b, &a[0], &a[1], a.dialect())),
    postgres("|", &[Bits, Bits], wider, |a| bitwise(|a, b| a | b, &a[0], &a[1], a.dialect())),
    postgres("#", &[Bits, Bits], wider, |a| bitwise(|a, b| a ^ b, &a[0], &a[1], a.dialect())),
    postgres("~", &[Bits], like_first, |a| bitwise(|a, _| !a, &a[0], &a[0], a.dialect())),
    postgres("<<", &[Bits, Int], like_first, |a| Ok(shift(a, true))),
    postgres(">>", &[Bits, Int], like_first, |a| Ok(shift(a, false))),
    mysql("&", &[Number, Number], |_| UNSIGNED, |a| bitwise(|a, b| a & b, &a[0], &a[1], a.dialect())),
    mysql("|", &[Number, Number], |_| UNSIGNED, |a| bitwise(|a, b| a | b, &a[0], &a[1], a.dialect())),
    mysql("^", &[Number, Number], |_| UNSIGNED, |a| bitwise(|a, b| a ^ b, &a[0], &a[1], a.dialect())),
    mysql("~", &[Number], |_| UNSIGNED, |a| Ok(unsigned(!word(&a[0])?))),
    mysql(
        "<<",
        &[Number, Number],
        |_| UNSIGNED,
        |a| Ok(unsigned(word(&a[0])?.unbounded_shl(word(&a[1])?.min(64) as u32))),
    ),
    mysql(
        ">>",
        &[Number, Number],
        |_| UNSIGNED,
        |a| Ok(unsigned(word(&a[0])?.unbounded_shr(word(&a[1])?.min(64) as u32))),
    ),
    mysql("bit_count", &[Number], int, |a| Ok(i64::from(word(&a[0])?.count_ones()).into())),
    postgres("bit_count", &[Bits], bigint, |a| Ok(count(digits(a)?.matches('1').count()))),
    postgres("get_bit", &[Bits, Int], int, |a| {
        Ok(i64::from(digits(a)?.as_bytes()[bit_place(a)?] - b'0').into())
    }),
    postgres("set_bit", &[Bits, Int, Int], like_first, |a| {
        let (mut digits, place) = (digits(a)?.to_owned(), bit_place(a)?);
        digits.replace_range(place..=place, if a.int(2) == 0 { "0" } else { "1" });
        Ok(Value::Bits(digits.into()))
    }),
    postgres("to_hex", &[Int], text, |a| {
        Ok(format!("{:x}", a.int(0).cast_unsigned() & (u64::MAX >> (64 - a.width.max(32)))).into())
    }),
    mysql("hex", &[Any], text, |a| {
        Ok(if a[0].as_f64().is_some() {
            format!("{:X}", word(&a[0])?)
        } else {
            hex::encode_upper(a.bytes(0))
        }
        .into())
    }),
    mysql(
        "unhex",
        &[Text],
        |_| Type::BYTES,
        |a| Ok(hex::decode(format!("{}{}", "0".repeat(a.text(0).len() % 2), a.text(0))).ok().into()),
    ),
    mysql("conv", &[Text, Int, Int], text, |a| Ok(convert_base(a.text(0), a.int(1), a.int(2)).into())),
    mysql(
        "uuid_to_bin",
        &[Text],
        |_| Type::BYTES,
        |a| {
            let uuid = uuid::Uuid::try_parse(a.text(0))
                .map_err(|_| SqlError::invalid_text(Type::Uuid, a.text(0)))?;
            Ok(uuid.as_bytes().to_vec().into())
        },
    ),
    mysql("bin_to_uuid", &[Any], text, |a| {
        let uuid = uuid::Uuid::from_slice(&a.bytes(0))
            .map_err(|_| SqlError::invalid_text(Type::Uuid, &a[0].to_string()))?;
        Ok(uuid.to_string().into())
    }),
    postgres("encode", &[Any, Text], text, |a| only_hex(a).map(|()| hex::encode(a.bytes(0)).into())),
    postgres(
        "decode",
        &[Text, Text],
        |_| Type::BYTES,
        |a| {
            only_hex(a)?;
            hex::decode(a.text(0))
                .map(Value::from)
                .map_err(|error| SqlError::invalid_argument(error.to_string()))
        },
    ),
    function("md5", &[Any], text, |a| Ok(hex::encode(Md5::digest(a.bytes(0))).into())),
    mysql("crc32", &[Any], |_| UNSIGNED, |a| Ok(i64::from(crc32fast::hash(&a.bytes(0))).into())),
    postgres("hashtext", &[Text], int, |a| Ok(i64::from(lookup3(a.text(0).as_bytes(), 0) as i32).into())),
    postgres("hashtextextended", &[Text, Int], bigint, |a| {
        Ok(lookup3(a.text(0).as_bytes(), a.int(1).cast_unsigned()).cast_signed().into())
    }),
];

/// A variable may be wider than the operand beside it.
fn wider(types: &[Type]) -> Type {
    if types.contains(&Type::Unknown) { Type::Unknown } else { Type::common(&types[0], &types[1]) }
}

/// The 64 bits that MySQL takes a number for.
fn word(value: &Value) -> Result<u64, SqlError> {
    Ok(UNSIGNED.cast(value.clone(), Dialect::Mysql)?.as_decimal().unwrap_or_default().mantissa() as u64)
}

fn unsigned(word: u64) -> Value {
    number::from_wide(word.into()).into()
}

pub fn bitwise(op: fn(u64, u64) -> u64, left: &Value, right: &Value, dialect: Dialect) -> Outcome {
    match (left, right) {
        _ if dialect == Dialect::Mysql => Ok(unsigned(op(word(left)?, word(right)?))),
        (Value::Int(a), Value::Int(b)) => Ok(op(a.cast_unsigned(), b.cast_unsigned()).cast_signed().into()),
        (Value::Bits(a), Value::Bits(b)) if a.len() == b.len() => {
            let digits = a
                .bytes()
                .zip(b.bytes())
                .map(|(a, b)| if op(a.into(), b.into()) & 1 == 1 { '1' } else { '0' });
            Ok(Value::Bits(digits.collect::<String>().into()))
        }
        _ => Err(SqlError::new(Condition::StringDataLengthMismatch, "the bit strings differ in length")),
    }
}

fn shift(a: &Arguments<'_>, leftwards: bool) -> Value {
    if let Value::Bits(digits) = &a[0] {
        let distance = a.int(1).unsigned_abs().min(digits.len() as u64) as usize;
        let zeros = "0".repeat(distance);
        let shifted = if leftwards == (a.int(1) >= 0) {
            format!("{}{zeros}", &digits[distance..])
        } else {
            zeros + &digits[..digits.len() - distance]
        };
        return Value::Bits(shifted.into());
    }
    // As in C: the distance wraps at the width of the register, and bits fall off the type's end.
    let (distance, spare) = (a.int(1) & i64::from(a.width.max(32) - 1), 64 - a.width);
    Value::Int(if leftwards { a.int(0) << distance << spare >> spare } else { a.int(0) >> distance })
}

fn digits<'a>(a: &'a Arguments<'_>) -> Result<&'a str, SqlError> {
    match &a[0] {
        Value::Bits(digits) => Ok(digits),
        other => Err(super::mismatch("a bit string", other)),
    }
}

fn bit_place(a: &Arguments<'_>) -> Result<usize, SqlError> {
    let length = digits(a)?.len();
    let error =
        || SqlError::new(Condition::ArraySubscriptError, format!("there is no bit {} among {length}", a[1]));
    usize::try_from(a.int(1)).ok().filter(|place| *place < length).ok_or_else(error)
}

fn only_hex(a: &Arguments<'_>) -> Result<(), SqlError> {
    if a.text(1).eq_ignore_ascii_case("hex") {
        Ok(())
    } else {
        Err(SqlError::unsupported(format!("the encoding '{}'", a[1])))
    }
}

/// A negative base means that the number is signed.
fn convert_base(text: &str, from: i64, to: i64) -> Option<String> {
    let radix = |base: i64| u32::try_from(base.unsigned_abs()).ok().filter(|radix| (2..=36).contains(radix));
    let (from_radix, to_radix) = (radix(from)?, u64::from(radix(to)?));
    let digits = text.trim_start_matches('-').chars().map_while(|digit| digit.to_digit(from_radix));
    let magnitude =
        digits.fold(0_u64, |word, digit| word.saturating_mul(from_radix.into()).saturating_add(digit.into()));
    let word = if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude };
    let (sign, word) = if to < 0 && word.cast_signed() < 0 { ("-", word.wrapping_neg()) } else { ("", word) };
    let places = (0..=word.checked_ilog(to_radix).unwrap_or(0)).rev();
    let digits =
        places.filter_map(|place| char::from_digit((word / to_radix.pow(place) % to_radix) as u32, 36));
    Some(sign.chars().chain(digits).collect::<String>().to_uppercase())
}

/// Bob Jenkins's lookup3 hash as PostgreSQL varies it, so that the same names share an advisory lock.
fn lookup3(bytes: &[u8], seed: u64) -> u64 {
    fn add(state: &mut [u32; 3], words: [u32; 3]) {
        *state = std::array::from_fn(|place| state[place].wrapping_add(words[place]));
    }
    fn mix(state: &mut [u32; 3]) {
        for (round, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let [this, next, last] = [round % 3, (round + 1) % 3, (round + 2) % 3];
            state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(rotation);
            state[last] = state[last].wrapping_add(state[next]);
        }
    }
    let words = |block: &[u8]| {
        let word = |place: usize| {
            block.iter().skip(4 * place).take(4).rev().fold(0, |word, byte| word << 8 | u32::from(*byte))
        };
        [word(0), word(1), word(2)]
    };
    let mut state = [(0x9e37_79b9_u32 + 3_923_095).wrapping_add(bytes.len() as u32); 3];
    if seed != 0 {
        add(&mut state, [(seed >> 32) as u32, seed as u32, 0]);
        mix(&mut state);
    }
    let (blocks, rest) = bytes.as_chunks::<12>();
    for block in blocks {
        add(&mut state, words(block));
        mix(&mut state);
    }
    let [first, second, third] = words(rest);
    add(&mut state, [first, second, third << 8]);
    for (round, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (this, last) = ((round + 2) % 3, state[(round + 1) % 3]);
        state[this] = (state[this] ^ last).wrapping_sub(last.rotate_left(rotation));
    }
    u64::from(state[1]) << 32 | u64::from(state[2])
}
