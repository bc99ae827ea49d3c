//! The user's own application: how it starts, and the calls that a request makes to it.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use regex::{Captures, Regex};

use crate::script::Delay;
use crate::source::Span;

/// The placeholders that say where a worker's copy of the application listens, and where its database is.
pub const ADDRESSES: [&str; 7] =
    ["port", "db_host", "db_port", "db_user", "db_password", "db_name", "db_url"];

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*([\p{Alphabetic}_]\w*)\s*\}\}").expect("the pattern is valid"));

/// `[app]`.
#[derive(Clone, Debug)]
pub struct App {
    /// Where commands run: the scenario file's folder.
    pub folder: PathBuf,
    pub migrate: Option<CommandLine>,
    pub start: Option<CommandLine>,
    pub env: Vec<(String, Template)>,
    /// The pause before a request's first write, in a load.
    pub delay: Delay,
    /// How long it may take to listen, or go without SQL or an answer.
    pub timeout: Duration,
}

/// What a request does in place of a script.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// What each worker does once, before the rows are saved.
    pub before: Vec<Call>,
    pub call: Call,
    /// The request's workers in the load, whatever scope it is checked at.
    pub workers: usize,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub target: Target,
    /// The statuses or exit codes that count as `rejected`, besides 4xx.
    pub rejects: Vec<i32>,
    pub captures: Vec<(String, Capture)>,
    pub span: Option<Span>,
}

#[derive(Clone, Debug)]
pub enum Target {
    Http(Http),
    Command(CommandLine),
}

#[derive(Clone, Debug)]
pub struct Http {
    pub method: String,
    /// It starts with `/`, and may have a query.
    pub path: Template,
    pub headers: Vec<(String, Template)>,
    pub body: Option<Body>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Form(Vec<(String, Template)>),
    /// Its strings are templates.
    Json(serde_json::Value),
    Text(Template),
}

/// Where in a response a value is.
#[derive(Clone, Debug)]
pub enum Capture {
    Json(Vec<String>),
    Header(String),
    Cookie(String),
}

#[derive(Clone, Debug)]
pub struct CommandLine {
    /// The program, and its arguments.
    pub words: Vec<Template>,
    pub span: Option<Span>,
}

/// Text with `{{name}}` in it. Names are read in any case.
#[derive(Clone, Debug)]
pub struct Template(pub String);

impl Template {
    /// Each placeholder's name and place.
    pub fn placeholders(&self) -> impl Iterator<Item = (String, Range<usize>)> {
        PLACEHOLDER.captures_iter(&self.0).map(|found| (found[1].to_lowercase(), found.get_match().range()))
    }

    /// The name, if the text is one placeholder and no more.
    pub fn whole(&self) -> Option<String> {
        self.placeholders().next().filter(|(_, place)| place.len() == self.0.len()).map(|(name, _)| name)
    }

    /// A value is never searched for placeholders of its own.
    pub fn fill(&self, value_of: impl Fn(&str) -> String) -> String {
        PLACEHOLDER.replace_all(&self.0, |found: &Captures| value_of(&found[1].to_lowercase())).into_owned()
    }
}

impl CommandLine {
    /// Splits a line into words before any value is filled in, so that no value becomes two.
    pub fn parse(line: &Template, span: Option<Span>) -> Result<Self, shell_words::ParseError> {
        let words = shell_words::split(&line.fill(|name| format!("{{{{{name}}}}}")))?;
        Ok(Self { words: words.into_iter().map(Template).collect(), span })
    }

    pub fn fill(&self, value_of: impl Fn(&str) -> String) -> Vec<String> {
        self.words.iter().map(|word| word.fill(&value_of)).collect()
    }
}

impl Endpoint {
    pub fn needs_server(&self) -> bool {
        self.before.iter().chain([&self.call]).any(|call| matches!(call.target, Target::Http(_)))
    }
}

impl Target {
    /// `POST /redeem`, or the command.
    pub fn describe(&self, value_of: impl Fn(&str) -> String) -> String {
        match self {
            Self::Http(http) => format!("{} {}", http.method, http.path.fill(value_of)),
            Self::Command(line) => line.fill(value_of).iter().join(" "),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.describe(|name| format!("{{{{{name}}}}}")))
    }
}
