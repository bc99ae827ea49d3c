//! `[app]`, and the keys of a request that is `http` or `command`.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;

use super::sql_names;
use crate::scenario::application::{
    ADDRESSES, App, Body, Call, Capture, CommandLine, Endpoint, Http, Target, Template,
};
use crate::scenario::node::{Data, Node};
use crate::script::Delay;
use crate::source::Diagnostic;
use crate::sql::Value;

type Result<T> = std::result::Result<T, Diagnostic>;

const TARGETS: [&str; 2] = ["http", "command"];
const BODIES: [&str; 3] = ["form", "json", "body"];
pub const KEYS: &[&str] = &["http", "command", "form", "json", "body", "headers", "rejects"];

/// Whether a file has an application, before any of it is read.
pub fn is_in(root: &Node) -> bool {
    let requests = root.get("request").and_then(|requests| requests.entries().ok()).unwrap_or_default();
    root.get("app").is_some() || requests.into_iter().any(is_call)
}

fn is_call(table: &Node) -> bool {
    TARGETS.iter().any(|key| table.get(key).is_some())
}

/// Says so to whoever reads a file with an application for the model.
pub fn refuse_the_model(root: &Node) -> Result<()> {
    let error = Diagnostic::new("an application runs only on a real server, and in real time");
    let help =
        "`run`, `check`, `replay`, `play`, `test` and `advise` take it, without `--engine` and `--trials`";
    if is_in(root) { Err(error.help(help)) } else { Ok(()) }
}

pub fn app(root: &Node, params: &IndexMap<String, Value>) -> Result<Option<App>> {
    if !is_in(root) {
        return Ok(None);
    }
    let table = root.section("app");
    table.allow_only(&[&["migrate", "start", "env", "delay", "timeout"]])?;
    if let Some(node) = root.get("databases") {
        return Err(node.key_error("cannot stand beside an application, which gets one database"));
    }
    if let Some(node) = ADDRESSES.iter().find_map(|name| root.get("params")?.get(name)) {
        return Err(node.key_error("has the name of a placeholder that racelab fills in"));
    }
    let requests = root.section("request");
    let mut calls = requests.entries()?.into_iter().flat_map(|table| before(table).iter().chain([table]));
    if let (Some(node), None) = (calls.find_map(|call| call.get("http")), table.get("start")) {
        let help = "say how it starts, as in\n[app]\nstart = \"node server.js\"";
        return Err(node.key_error("needs an application to go to").help(help));
    }
    let names = Names::of(params);
    let variable = |node: &Node| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if !node.key.chars().all(is_plain) || node.key.chars().next().is_none_or(|c| c.is_ascii_digit()) {
            return Err(node.key_error("is not a variable's name").help("use letters, digits and `_`"));
        }
        Ok((node.key.clone(), names.scalar(node)?))
    };
    Ok(Some(App {
        folder: PathBuf::new(),
        migrate: table.read("migrate", |node| names.command(node))?,
        start: table.read("start", |node| names.command(node))?,
        env: table.section("env").entries()?.into_iter().map(variable).try_collect()?,
        delay: table.read("delay", Node::delay)?.unwrap_or(Delay::ZERO),
        timeout: table.read("timeout", Node::duration)?.unwrap_or(Duration::from_secs(60)),
    }))
}

fn before(table: &Node) -> &[Node] {
    table.get("before").map_or(&[], Node::list)
}

/// `None` for a request that is a script.
pub fn endpoint(
    table: &Node,
    params: &IndexMap<String, Value>,
    inputs: Vec<String>,
    workers: usize,
) -> Result<Option<Endpoint>> {
    if !is_call(table) {
        refuse(
            table,
            &[KEYS, &["before"]].concat(),
            "applies only to a request that has `http` or `command`",
        )?;
        return Ok(None);
    }
    refuse(table, &["script"], "cannot stand beside `http` or `command`")?;
    refuse(table, &["on", "faults", "on_crash", "clock_skew"], "applies only to a script")?;
    sql_names(&table.section("inputs"), &ADDRESSES)?;
    let mut names = Names::of(params);
    let reserved = names.0.iter().chain(&inputs).map(String::as_str).chain(["iteration"]).map(str::to_owned);
    let reserved = reserved.collect_vec();
    let mut calls = Vec::new();
    for step in before(table) {
        step.allow_only(&[KEYS, &["capture"]])?;
        let captures = step.section("capture");
        let captures = sql_names(&captures, &reserved.iter().map(String::as_str).collect_vec())?;
        let captures = captures.into_iter().map(|(name, node)| Ok((name, capture(node)?)));
        let call = Call { captures: captures.collect::<Result<_>>()?, ..names.call(step)? };
        names.0.extend(call.captures.iter().map(|(name, _)| name.clone()));
        calls.push(call);
    }
    names.0.extend(inputs.into_iter().chain(["iteration".to_owned()]));
    Ok(Some(Endpoint { before: calls, call: names.call(table)?, workers }))
}

fn refuse(table: &Node, keys: &[&str], why: &str) -> Result<()> {
    keys.iter().find_map(|key| table.get(key)).map_or(Ok(()), |node| Err(node.key_error(why)))
}

fn capture(node: &Node) -> Result<Capture> {
    match node.text()?.trim().split_once('.').filter(|(_, place)| !place.is_empty()) {
        Some(("json", path)) => Ok(Capture::Json(path.split('.').map(str::to_owned).collect())),
        Some(("header", name)) => Ok(Capture::Header(name.to_owned())),
        Some(("cookie", name)) => Ok(Capture::Cookie(name.to_owned())),
        _ => Err(node.error("must be `json.PATH`, `header.NAME` or `cookie.NAME`")),
    }
}

/// The names that a placeholder can have at some point of the file.
struct Names(Vec<String>);

impl Names {
    fn of(params: &IndexMap<String, Value>) -> Self {
        let built_in = ["worker"].into_iter().chain(ADDRESSES).map(str::to_owned);
        Self(built_in.chain(params.keys().cloned()).collect())
    }

    fn template(&self, node: &Node) -> Result<Template> {
        let Data::Text(text) = &node.data else { return Err(node.must_be("text in quotes")) };
        let template = Template(text.snippet.text.clone());
        if let Some((name, place)) = template.placeholders().find(|(name, _)| !self.0.contains(name)) {
            return Err(Diagnostic::unknown("placeholder", &name, &self.0).at(text.snippet.span(place)));
        }
        Ok(template)
    }

    /// A bare number or truth value stands for its text.
    fn scalar(&self, node: &Node) -> Result<Template> {
        match &node.data {
            Data::Integer(number) => Ok(Template(number.to_string())),
            Data::Decimal(number) => Ok(Template(number.clone())),
            Data::Bool(truth) => Ok(Template(truth.to_string())),
            _ => self.template(node),
        }
    }

    fn command(&self, node: &Node) -> Result<CommandLine> {
        let line = CommandLine::parse(&self.template(node)?, node.span)
            .map_err(|_| node.error("has a quote that is never closed"))?;
        let is_for_a_shell = |word: &&Template| ["&&", "||", "|", ">", "<"].contains(&word.0.as_str());
        match (line.words.first(), line.words.iter().find(is_for_a_shell)) {
            (None, _) => Err(node.error("is empty")),
            (Some(first), _) if first.0.contains('=') => {
                Err(node.error("starts with a variable").help("set it in `env`, under [app]"))
            }
            (_, Some(Template(operator))) => Err(node
                .error(format!("has `{operator}` in it, and runs without a shell"))
                .help("write `sh -c '…'`, or put the commands in a script")),
            _ => Ok(line),
        }
    }

    fn call(&self, table: &Node) -> Result<Call> {
        let (target, node, codes) = match TARGETS.map(|key| table.get(key)) {
            [Some(node), None] => (Target::Http(self.http(table, node)?), node, 100..=599),
            [None, Some(node)] => {
                refuse(table, &[&BODIES[..], &["headers", "capture"]].concat(), "applies only to `http`")?;
                (Target::Command(self.command(node)?), node, 1..=255)
            }
            [Some(_), Some(node)] => return Err(node.key_error("cannot stand beside `http`")),
            [None, None] => return Err(table.error("needs `http` or `command`")),
        };
        let rejects = table.get("rejects").map_or(&[][..], Node::list);
        let rejects = rejects.iter().map(|code| code.integer(codes.clone())).try_collect()?;
        Ok(Call { target, rejects, captures: Vec::new(), span: node.span })
    }

    fn http(&self, table: &Node, node: &Node) -> Result<Http> {
        let Template(line) = self.template(node)?;
        let (method, path) = line.trim().split_once(char::is_whitespace).unwrap_or_default();
        if !method.chars().all(|c| c.is_ascii_alphabetic()) || !path.trim_start().starts_with('/') {
            let error = node.error("must be a method and a path, such as \"POST /orders\"");
            return Err(
                error.help("it names no host, since it goes only to the application that racelab starts")
            );
        }
        let header = |node: &Node| match ureq::http::HeaderName::try_from(&node.key) {
            Ok(_) => Ok((node.key.clone(), self.scalar(node)?)),
            Err(_) => Err(node.key_error("is not a header's name")),
        };
        let body = match BODIES.iter().filter_map(|key| table.get(key)).collect_vec()[..] {
            [] => None,
            [node] if node.key == "form" => Some(Body::Form(self.form(node)?)),
            [node] if node.key == "json" => Some(Body::Json(self.json(node)?)),
            [node] => Some(Body::Text(self.template(node)?)),
            [first, second, ..] => {
                return Err(second.key_error(format!("cannot stand beside `{}`", first.key)));
            }
        };
        Ok(Http {
            method: method.to_uppercase(),
            path: Template(path.trim_start().to_owned()),
            headers: table.section("headers").entries()?.into_iter().map(header).try_collect()?,
            body,
        })
    }

    /// A list gives its field once for each value.
    fn form(&self, table: &Node) -> Result<Vec<(String, Template)>> {
        let values = table
            .entries()?
            .into_iter()
            .flat_map(|field| field.list().iter().map(move |value| (field, value)));
        values.map(|(field, value)| Ok((field.key.clone(), self.scalar(value)?))).collect()
    }

    fn json(&self, node: &Node) -> Result<serde_json::Value> {
        Ok(match &node.data {
            Data::Integer(number) => (*number).into(),
            Data::Decimal(_) => node.number(f64::MIN..=f64::MAX)?.into(),
            Data::Bool(truth) => (*truth).into(),
            Data::List(items) => items.iter().map(|item| self.json(item)).try_collect()?,
            Data::Table(entries) => {
                let members = entries.iter().map(|(key, value)| Ok((key.clone(), self.json(value)?)));
                members.collect::<Result<_>>()?
            }
            _ => self.template(node)?.0.into(),
        })
    }
}
