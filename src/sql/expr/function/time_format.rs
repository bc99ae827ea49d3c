//! `to_char` and `DATE_FORMAT`, by translation to the codes of `strftime`.

use super::Kind::{Text, Timestamp};
use super::{Function, Outcome, mysql, postgres, text};
use crate::sql::SqlError;
use crate::sql::value::time;

pub static FUNCTIONS: &[Function] = &[
    postgres("to_char", &[Timestamp, Text], text, |a| {
        format(a.instant(0), a.text(1), POSTGRES_CODES, char::is_alphabetic)
    }),
    mysql("date_format", &[Timestamp, Text], text, |a| {
        format(a.instant(0), a.text(1), MYSQL_CODES, |char| char == '%')
    }),
];

/// A code comes before any that it starts with.
const POSTGRES_CODES: &str = "YYYY=%Y yyyy=%Y YY=%y yy=%y IYYY=%G IW=%V MM=%m mm=%m DDD=%j DD=%d dd=%d HH24=%H hh24=%H \
    HH12=%I HH=%I MI=%M mi=%M SS=%S ss=%S MS=%3f US=%6f AM=%p PM=%p FMMonth=%B FMDay=%A Mon=%b Dy=%a \"T\"=T \"Z\"=Z";
const MYSQL_CODES: &str = "%Y=%Y %y=%y %m=%m %c=%-m %d=%d %e=%-d %j=%j %H=%H %k=%-H %h=%I %I=%I %l=%-I %i=%M %s=%S %S=%S \
    %f=%6f %p=%p %T=%T %M=%B %b=%b %W=%A %a=%a %w=%w %v=%V %x=%G %%=%%";

fn format(micros: i64, mut template: &str, codes: &str, starts_code: fn(char) -> bool) -> Outcome {
    let civil = time::civil(micros)?;
    let mut result = String::new();
    while let Some(first) = template.chars().next() {
        let mut codes = codes.split(' ').filter_map(|pair| pair.split_once('='));
        let length = match codes.find(|(code, _)| template.starts_with(code)) {
            Some((code, translation)) => {
                result += &civil.format(translation).to_string();
                code.len()
            }
            None if starts_code(first) => {
                return Err(SqlError::unsupported(format!("the date format at '{template}'")));
            }
            None => {
                result.push(first);
                first.len_utf8()
            }
        };
        template = &template[length..];
    }
    Ok(result.into())
}
