//! `[request.NAME]`: a script, its inputs, and what starts it.

use std::time::Duration;

use indexmap::IndexMap;
use sqlparser::ast;

use super::{application, faults, load, params, plain_name, sql_names};
use crate::limits;
use crate::scenario::node::{Data, Node};
use crate::scenario::{Database, Load, Request, Trigger};
use crate::script::{self, Block, Delay};
use crate::source::{Diagnostic, Snippet};
use crate::sql::{Dialect, Value};

pub const KEYS: &[&str] = &["script", "inputs", "key", "on", "delay", "when", "every", "faults"];
pub const EXAMPLE: &str =
    "add a request, such as\n[request.buy]\nscript = \"UPDATE item SET stock = stock - 1;\"";

pub struct Context<'a> {
    pub dialect: Dialect,
    pub is_opaque: bool,
    pub load: &'a Load,
    pub params: &'a IndexMap<String, Value>,
    pub databases: &'a [Database],
}

pub fn read(root: &Node, context: &Context) -> Result<Vec<Request>, Diagnostic> {
    let section = root.section("request");
    if let Some(script) = section.get("script").filter(|node| node.text().is_ok()) {
        return Err(script.key_error("is in a request without a name").help("name it, as in [request.buy]"));
    }
    let tables = section.entries()?;
    let requests = tables.iter().map(|table| request(table, context)).collect::<Result<Vec<_>, _>>()?;
    let Some(first) = tables.first() else {
        return Err(Diagnostic::new("the scenario has no requests").at(root.span).help(EXAMPLE));
    };
    if requests.iter().all(|request| request.trigger != Trigger::Load) {
        let error = Diagnostic::new("nothing starts: every request is a message or a background job");
        return Err(error.at(first.key_span).help("add a request that has neither `on` nor `every`"));
    }
    let (mut workers, mut total) = (0, 0);
    for (Request { load, .. }, table) in requests.iter().zip(tables) {
        workers += load.workers;
        total += load.workers as u64 * load.repeat;
        let past = |what, limit| table.key_error(format!("takes the run past the limit of {limit} {what}"));
        if workers > limits::WORKERS {
            return Err(past("workers", limits::WORKERS as u64).help("lower `workers`"));
        }
        if total > limits::REQUESTS {
            return Err(past("requests", limits::REQUESTS).help("lower `workers` or `repeat`"));
        }
    }
    Ok(requests)
}

pub fn script(node: &Node, dialect: Dialect, is_opaque: bool) -> Result<Block, Diagnostic> {
    let parse = if is_opaque { script::parse_opaque } else { script::parse };
    let script = parse(node.sql()?, dialect)?;
    if script.is_empty() { Err(node.error("has no statements")) } else { Ok(script) }
}

/// An SQL expression. A bare number or truth value stands for itself.
pub fn expression(node: &Node, dialect: Dialect) -> Result<ast::Expr, Diagnostic> {
    let literal = match &node.data {
        Data::Integer(number) => number.to_string(),
        Data::Decimal(number) => number.clone(),
        Data::Bool(truth) => truth.to_string(),
        _ => return script::parse_expr(node.sql()?, dialect),
    };
    script::parse_expr(&Snippet::detached(literal), dialect).map_err(|error| error.at(node.span))
}

fn request(table: &Node, context: &Context) -> Result<Request, Diagnostic> {
    table.allow_only(&[KEYS, load::KEYS, faults::BESIDE, application::KEYS, &["before"]])?;
    let name = plain_name(table)?;
    if context.databases.iter().any(|other| other.follows.is_some() && other.name == name.to_lowercase()) {
        return Err(table.key_error("has the name of a replica, and a schedule could not tell them apart"));
    }
    let trigger = trigger(table)?;
    let is_loaded = trigger == Trigger::Load;
    let inputs = inputs(&table.section("inputs"), context)?;
    let load = load::read(table, if is_loaded { context.load } else { &load::SINGLE })?;
    let endpoint = application::endpoint(
        table,
        context.params,
        inputs.iter().map(|(name, _)| name.clone()).collect(),
        load.workers,
    )?;
    Ok(Request {
        name: name.to_owned(),
        script: match endpoint {
            Some(_) => Block::new(),
            None => script(table.require("script")?, context.dialect, context.is_opaque)?,
        },
        endpoint,
        inputs,
        key: table.read("key", |node| expression(node, context.dialect))?,
        load,
        has_own_workers: !is_loaded || table.get("workers").is_some(),
        has_own_repeat: !is_loaded || table.get("repeat").is_some(),
        faults: faults::read(&table.section("faults"), Some(table), &trigger, context.databases)?,
        trigger,
    })
}

fn inputs(table: &Node, context: &Context) -> Result<Vec<(String, ast::Expr)>, Diagnostic> {
    let input = |(name, node): (String, &Node)| {
        if context.params.contains_key(&name) {
            return Err(node.key_error("has the name of a parameter").help("rename one of the two"));
        }
        Ok((name, expression(node, context.dialect)?))
    };
    sql_names(table, params::BUILT_IN)?.into_iter().map(input).collect()
}

fn trigger(table: &Node) -> Result<Trigger, Diagnostic> {
    let refuse = |keys: &[&str], why: &str| {
        keys.iter().find_map(|key| table.get(key)).map_or(Ok(()), |node| Err(node.key_error(why)))
    };
    if table.read("on", |node| node.one_of("trigger", &["message"]))?.is_some() {
        let why = "does not apply to a message, which runs once for each SEND";
        refuse(load::KEYS, why)?;
        refuse(&["every"], why)?;
        return Ok(Trigger::Message {
            delay: table.read("delay", Node::delay)?.unwrap_or(Delay::ZERO),
            when_idle: table.read("when", |node| node.one_of("condition", &["idle"]))?.is_some(),
        });
    }
    refuse(&["delay", "when"], "applies only to a request that has `on = \"message\"`")?;
    let Some(every) = table.get("every") else { return Ok(Trigger::Load) };
    refuse(&["repeat", "think", "rate"], "does not apply to a background job, which `every` paces")?;
    match every.duration()? {
        Duration::ZERO => Err(every.error("must be longer than zero")),
        period => Ok(Trigger::Every(period)),
    }
}
