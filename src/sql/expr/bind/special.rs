//! Calls that are not plain functions of their arguments' values: calls that depend on state, calls
//! that leave arguments unevaluated, and calls whose arguments are not all expressions.

use std::ops::RangeInclusive;

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::{Binder, Bound, call, operator};
use crate::source::Diagnostic;
use crate::sql::expr::{Expr, Operator, Special, Typed};
use crate::sql::{Dialect, Type, Value};

const BOTH: &str = "coalesce greatest least mod now current_timestamp localtimestamp current_date current_time \
    localtime random zipf";
const POSTGRES: &str = "transaction_timestamp statement_timestamp clock_timestamp gen_random_uuid uuid_generate_v4 \
    uuidv4 uuidv7 nextval currval setval lastval make_interval pg_advisory_lock pg_advisory_lock_shared \
    pg_advisory_xact_lock pg_advisory_xact_lock_shared pg_try_advisory_lock pg_try_advisory_lock_shared \
    pg_try_advisory_xact_lock pg_try_advisory_xact_lock_shared pg_advisory_unlock pg_advisory_unlock_shared \
    pg_advisory_unlock_all";
const MYSQL: &str = "if ifnull values sysdate utc_timestamp curdate utc_date curtime utc_time unix_timestamp rand \
    uuid last_insert_id get_lock release_lock release_all_locks date_add date_sub adddate subdate timestampadd \
    timestampdiff";

pub(super) fn names(dialect: Dialect) -> impl Iterator<Item = &'static str> {
    BOTH.split(' ').chain(if dialect == Dialect::Mysql { MYSQL } else { POSTGRES }.split(' '))
}

/// Functions that users will try, and that have another form in racelab.
pub(super) fn refusal(name: &str) -> Option<Diagnostic> {
    let help = match name {
        "sleep" | "pg_sleep" | "pg_sleep_for" => "use the statement `SLEEP 5s;`",
        "generate_series" | "unnest" => "put it in `FROM`",
        "row_count" | "found_rows" => {
            "`:rows` is the number of rows that the last statement returned or matched"
        }
        "pg_backend_pid" | "connection_id" => "`:worker` is the number of the worker",
        "all" => "write each comparison out, joined with `AND`",
        "row" => "a row can only be compared with another",
        _ => return None,
    };
    Some(Diagnostic::unsupported(format!("`{name}()` here")).help(help))
}

pub(super) fn wrong_count(name: &str, wanted: RangeInclusive<usize>, given: usize) -> Diagnostic {
    let wanted = match wanted.into_inner() {
        (1, 1) => "1 argument".to_owned(),
        (least, usize::MAX) => format!("{least} or more arguments"),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Diagnostic::new(format!("`{name}` takes {wanted}, not {given}"))
}

impl Binder<'_> {
    pub(super) fn special(&mut self, name: &str, function: &ast::Function) -> Bound {
        if name == "make_interval" {
            return self.make_interval(function);
        }
        let written = call::positional(function)?;
        match (name, &written[..]) {
            ("values", [ast::Expr::Identifier(column)]) => self.names.inserted_value(column),
            ("values", [ast::Expr::CompoundIdentifier(path)]) if let Some(column) = path.last() => {
                self.names.inserted_value(column)
            }
            ("values", _) => Err(Diagnostic::new("`VALUES(…)` takes the name of a column")),
            ("timestampadd", [unit, amount, start]) => {
                let (amount, start) = (self.bind(amount)?, self.bind(start)?);
                self.arithmetic(Operator::Add, start, self.amount_of(amount, &unit.to_string())?)
            }
            ("timestampdiff", [unit, start, end]) => {
                let unit = self.amount_of(Typed::constant(1, Type::INT), &unit.to_string())?;
                call::apply("TIMESTAMPDIFF", vec![unit, self.bind(start)?, self.bind(end)?], self.dialect)
            }
            ("timestampadd" | "timestampdiff", _) => Err(wrong_count(name, 3..=3, written.len())),
            _ => {
                let arguments = self.bind_all(written)?;
                self.special_form(Invocation { name, arguments })
            }
        }
    }

    fn special_form(&mut self, call: Invocation<'_>) -> Bound {
        let (name, dialect) = (call.name, self.dialect);
        match name {
            "coalesce" | "ifnull" => {
                let (choices, ty) =
                    self.unify(call.between(if name == "ifnull" { 2..=2 } else { 1..=usize::MAX })?)?;
                Ok(Typed::new(Expr::Coalesce(choices.into_iter().map(|choice| choice.expr).collect()), ty))
            }
            "greatest" | "least" => {
                let (choices, ty) = self.unify(call.between(1..=usize::MAX)?)?;
                Ok(Typed { ty, ..call::apply(&name.to_uppercase(), choices, dialect)? })
            }
            "if" => {
                let [test, then, otherwise] = call.exactly()?;
                self.choice(None, vec![operator::condition(test, dialect)?], vec![then, otherwise])
            }
            "mod" => {
                let [dividend, divisor] = call.exactly()?;
                self.arithmetic(Operator::Remainder, dividend, divisor)
            }
            "date_add" | "adddate" | "date_sub" | "subdate" => {
                let [start, amount] = call.exactly()?;
                let amount =
                    if amount.ty == Type::Interval { amount } else { self.amount_of(amount, "day")? };
                self.arithmetic(
                    if name.contains("add") { Operator::Add } else { Operator::Subtract },
                    start,
                    amount,
                )
            }
            "now" | "current_timestamp" | "transaction_timestamp" | "utc_timestamp" | "localtimestamp" => {
                self.clock(Special::Now, call)
            }
            "statement_timestamp" | "clock_timestamp" | "sysdate" => self.clock(Special::Clock, call),
            "localtime" if self.mysql() => self.clock(Special::Now, call),
            "current_date" | "curdate" | "utc_date" => {
                Ok(self.clock(Special::Now, call)?.cast(Type::Date, dialect))
            }
            "current_time" | "curtime" | "utc_time" | "localtime" => {
                Ok(self.clock(Special::Now, call)?.cast(Type::TIME, dialect))
            }
            "unix_timestamp" if call.arguments.is_empty() => {
                call::apply("UNIX_TIMESTAMP", vec![self.clock(Special::Now, call)?], dialect)
            }
            "unix_timestamp" => call::apply("UNIX_TIMESTAMP", call.between(0..=1)?, dialect),
            "nextval" | "currval" | "setval" => self.sequence_call(call),
            "uuidv7" => call.between(0..=0).map(|_| {
                Typed::new(Expr::Special(Special::Uuid, vec![Expr::Const(Value::Int(7))]), Type::Uuid)
            }),
            "rand" => self.fraction(call),
            "random" if call.arguments.is_empty() => self.fraction(call),
            _ => self.world_call(call),
        }
    }

    fn world_call(&self, call: Invocation<'_>) -> Bound {
        let (name, count) = (call.name, call.arguments.len());
        let shared = name.ends_with("_shared");
        let lock_key: &[Type] = if count < 2 { &[Type::BIGINT] } else { &[Type::INT, Type::INT] };
        let (special, parameters, ty): (_, &[Type], _) = match name {
            "random" => (Special::Random, &[Type::BIGINT, Type::BIGINT], Type::BIGINT),
            "zipf" => (Special::Zipf, &[Type::BIGINT, Type::DOUBLE], Type::BIGINT),
            "uuid" | "gen_random_uuid" | "uuid_generate_v4" | "uuidv4" => (Special::Uuid, &[], Type::Uuid),
            "last_insert_id" if count > 0 => (Special::LastId, &[Type::BIGINT], Type::BIGINT),
            "last_insert_id" | "lastval" => (Special::LastId, &[], Type::BIGINT),
            "get_lock" => (Special::GetLock, &[Type::TEXT, Type::DOUBLE], Type::BIGINT),
            "release_lock" => (Special::Unlock { shared }, &[Type::TEXT], Type::BIGINT),
            "release_all_locks" | "pg_advisory_unlock_all" => (Special::UnlockAll, &[], Type::Unknown),
            "pg_advisory_unlock" | "pg_advisory_unlock_shared" => {
                (Special::Unlock { shared }, lock_key, Type::Bool)
            }
            _ => {
                let wait = !name.contains("_try_");
                let lock = Special::Lock { shared, until_commit: name.contains("_xact_"), wait };
                (lock, lock_key, if wait { Type::Unknown } else { Type::Bool })
            }
        };
        let result = self.ask(special, call, parameters, ty)?;
        Ok(if name == "uuid" { result.cast(Type::TEXT, self.dialect) } else { result })
    }

    fn ask(&self, special: Special, call: Invocation<'_>, parameters: &[Type], ty: Type) -> Bound {
        let name = call.name;
        let mut arguments = Vec::new();
        for (argument, to) in call.between(parameters.len()..=parameters.len())?.into_iter().zip(parameters) {
            if !self.mysql() && !argument.ty.matches(to) {
                let error = Diagnostic::new(format!("`{name}` takes {to}, not {}", argument.ty));
                return Err(if argument.ty.is_text() {
                    error.help("`hashtext(…)` makes a number of text")
                } else {
                    error
                });
            }
            arguments.push(argument.cast(to.clone(), self.dialect).expr);
        }
        Ok(Typed { expr: Expr::Special(special, arguments), ty })
    }

    /// A float from 0 up to 1.
    fn fraction(&self, call: Invocation<'_>) -> Bound {
        const STEPS: i64 = 1 << 53;
        let [] = call.exactly()?;
        let bounds = [0, STEPS - 1].map(|bound| Expr::Const(bound.into()));
        let step = Typed { expr: Expr::Special(Special::Random, bounds.into()), ty: Type::BIGINT };
        self.arithmetic(Operator::Divide, step, Typed::constant(Value::Float(STEPS as f64), Type::DOUBLE))
    }

    fn clock(&self, clock: Special, call: Invocation<'_>) -> Bound {
        let zoned = !self.mysql() && !call.name.starts_with("local");
        let digits = match call.between(0..=1)?.pop().map(|digits| digits.expr) {
            None if self.mysql() => 0,
            None => 6,
            Some(Expr::Const(Value::Int(digits @ 0..=6))) => digits,
            Some(_) => return Err(Diagnostic::new("the precision of a time must be a number from 0 to 6")),
        };
        let ty = Type::Timestamp { zoned, precision: Some(digits as u8) };
        let now = Typed { expr: Expr::Special(clock, Vec::new()), ty: Type::TIMESTAMPTZ };
        Ok(match self.dialect {
            _ if digits == 6 => Typed { ty, ..now },
            Dialect::Postgres => now.cast(ty, self.dialect),
            Dialect::Mysql => Typed {
                ty,
                ..call::apply("TRUNCATE_TIME", vec![now, Typed::constant(digits, Type::INT)], self.dialect)?
            },
        })
    }

    fn sequence_call(&self, mut call: Invocation<'_>) -> Bound {
        let name = call.name;
        call.arguments = Invocation { name, arguments: call.arguments }.between(if name == "setval" {
            2..=3
        } else {
            1..=1
        })?;
        let Expr::Const(Value::Text(sequence)) = call.arguments.remove(0).expr else {
            return Err(Diagnostic::new(format!("`{name}` needs the name of a sequence, in quotes")));
        };
        let sequence = self.names.sequence(&sequence)?;
        match name {
            "nextval" => self.ask(Special::NextVal(sequence), call, &[], Type::BIGINT),
            "currval" => self.ask(Special::CurrVal(sequence), call, &[], Type::BIGINT),
            _ => {
                call.arguments.resize(2, Typed::constant(true, Type::Bool));
                self.ask(Special::SetVal(sequence), call, &[Type::BIGINT, Type::Bool], Type::BIGINT)
            }
        }
    }

    fn make_interval(&mut self, function: &ast::Function) -> Bound {
        const UNITS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        let mut total = None;
        for (place, argument) in call::arguments(function).iter().enumerate() {
            let (unit, amount) = match argument {
                FunctionArg::Named { name, arg, .. } => (name.value.to_lowercase(), arg),
                FunctionArg::ExprNamed { name, arg, .. } => (name.to_string().to_lowercase(), arg),
                FunctionArg::Unnamed(arg) => {
                    (UNITS.get(place).map_or_else(|| arg.to_string(), |unit| (*unit).to_owned()), arg)
                }
            };
            let (FunctionArgExpr::Expr(amount), true) = (amount, UNITS.contains(&&*unit)) else {
                return Err(Diagnostic::unknown("argument", &unit, UNITS));
            };
            let amount = self.bind(amount)?;
            let part = self.amount_of(amount, &unit)?;
            total = Some(match total {
                Some(total) => self.arithmetic(Operator::Add, total, part)?,
                None => part,
            });
        }
        Ok(total.unwrap_or(Typed::constant(crate::sql::Interval::default(), Type::Interval)))
    }
}

/// A call whose arguments are bound, but not yet counted.
struct Invocation<'a> {
    name: &'a str,
    arguments: Vec<Typed>,
}

impl Invocation<'_> {
    fn between(self, wanted: RangeInclusive<usize>) -> Result<Vec<Typed>, Diagnostic> {
        let count = self.arguments.len();
        if wanted.contains(&count) { Ok(self.arguments) } else { Err(wrong_count(self.name, wanted, count)) }
    }

    fn exactly<const N: usize>(self) -> Result<[Typed; N], Diagnostic> {
        self.arguments.try_into().map_err(|given: Vec<Typed>| wrong_count(self.name, N..=N, given.len()))
    }
}
