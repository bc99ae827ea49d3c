//! Every statement of an experiment, made ready for one server.

use itertools::Itertools;
use sqlparser::ast;

use super::instrumentation::{Instrumentation, Recorded, hide};
use super::translate::{Origin, Target};
use super::{Template, quoted};
use crate::experiment::Experiment;
use crate::handler::Program;
use crate::handler::program::{Form, Instruction, Op};
use crate::plan::{Command, Plan, Relation};
use crate::schema::Catalog;
use crate::script::{Opaque, SessionLock, Sql, TwoPhase, parse_tokens, sql_text, tokenize_queries};
use crate::server::{Kind, sqlite};
use crate::source::{Diagnostic, Snippet};
use crate::sql::Dialect;
use crate::sql::expr::{Expr, Special};

type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Debug, Default)]
pub struct Prepared {
    pub template: Template,
    pub recorded: Recorded,
    /// Whether the statement leaves something in the session that a later statement may need.
    pub marks_session: bool,
    /// Whether it may leave something there that only a new connection is sure to be without.
    pub alters_session: bool,
    pub session_lock: Option<SessionLock>,
    /// Whether its wait has a timeout of its own, as `GET_LOCK` does.
    pub times_out_itself: bool,
    /// Whether a `FOR EACH` goes through the statement's rows.
    pub is_loop: bool,
}

pub struct Scripts {
    /// By request, instruction and database.
    pub statements: Vec<Vec<Vec<Option<Prepared>>>>,
    /// By request.
    pub needs: Vec<Needs>,
    pub changes_schema: bool,
}

/// What a script does later on that some servers must know when its transaction begins.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub locks: bool,
    pub prepares: bool,
}

/// Why a statement cannot be prepared.
pub enum Obstacle {
    Refused(Diagnostic),
    /// The statement would run, but cannot be instrumented.
    Uncountable,
}

impl Scripts {
    /// With `instrumentation` for each database, lost updates can be counted.
    pub fn new(
        experiment: &Experiment,
        main: Target,
        instrumentation: &[Instrumentation],
    ) -> std::result::Result<Self, Obstacle> {
        let recalls_ids = experiment.databases.iter().any(|(settings, _)| settings.recalls_ids);
        let commands = experiment.programs.iter().flat_map(Program::forms).map(|(_, form)| &form.command);
        let opaque = commands.filter_map(|command| match command {
            Command::Opaque(command) => Some(&command.statement),
            _ => None,
        });
        let opaque = opaque.collect_vec();
        let uses_sessions = experiment.is_opaque() && uses_sessions(experiment, &opaque);
        let instruction = |program: &Program, instruction: &Instruction| {
            let Op::Sql(statement) = &instruction.op else { return Ok(Vec::new()) };
            let forms = statement.forms.iter().enumerate().map(|(database, form)| {
                let is_own = |form: &&Form| !matches!(form.command, Command::Application);
                let Some(form) = form.as_ref().filter(is_own) else { return Ok(None) };
                let (target, catalog) = (Target { database, ..main }, &experiment.settings(database).catalog);
                let context = Context { target, catalog, uses_sessions, program, instruction };
                match context.prepare(&statement.sql, form, instrumentation.get(database), recalls_ids) {
                    Ok(Some(prepared)) => Ok(Some(Prepared { is_loop: statement.is_loop, ..prepared })),
                    Ok(None) => Err(Obstacle::Uncountable),
                    Err(error) => Err(Obstacle::Refused(error.at(instruction.span))),
                }
            });
            forms.collect()
        };
        let statements = experiment.programs.iter().map(|program| {
            program
                .code
                .iter()
                .map(|one| instruction(program, one))
                .collect::<std::result::Result<Vec<_>, _>>()
        });
        Ok(Self {
            statements: statements.try_collect()?,
            needs: experiment.programs.iter().map(needs_of).collect(),
            changes_schema: opaque.into_iter().any(Opaque::changes_schema),
        })
    }
}

fn needs_of(program: &Program) -> Needs {
    let prepares =
        program.forms().any(|(_, form)| matches!(form.command, Command::TwoPhase(TwoPhase::Prepare, _)));
    Needs { locks: asks_for_locks(program), prepares }
}

fn asks_for_locks(program: &Program) -> bool {
    program.forms().any(|(_, form)| match &form.command {
        Command::Data(plan) => {
            let selections = plan.queries().into_iter().filter(|query| query.target().is_none());
            let mut sources =
                selections.filter_map(|query| query.selection()).flat_map(|chosen| &chosen.sources);
            plan.calls(Special::takes_lock) || sources.any(|source| source.locks())
        }
        other => matches!(other, Command::LockTables { .. }),
    })
}

/// Whether any SQL of an opaque experiment recalls an id or a count, takes a lock that outlasts transactions or
/// makes a temporary table. Every statement may then do so, through a function or a trigger.
fn uses_sessions(experiment: &Experiment, statements: &[&Opaque]) -> bool {
    const SIGNS: &str = r"(?i)currval|lastval|last_insert|found_rows|row_count|changes\(|advisory_lock|get_lock|temp(orary)?\s+table";
    let setups = experiment.scenario.databases.iter().map(|database| &database.written_setup);
    let setups = setups.chain([&experiment.strategy.written_setup]).flat_map(|setup| setup.iter());
    let mut texts =
        setups.map(|snippet| &snippet.text).chain(statements.iter().map(|statement| &statement.text));
    let signs = regex::Regex::new(SIGNS).expect("the pattern is valid");
    texts.any(|text| signs.is_match(text))
}

/// Whether a statement may leave a setting, a variable or an object in its session.
fn alters_session(statement: &Opaque) -> bool {
    let is_passing = statement.is_data()
        || statement.changes_schema()
        || statement.starts("LOCK|CALL|DO|NOTIFY|TRUNCATE|SHOW|EXPLAIN|ANALYZE|VACUUM|REFRESH|REINDEX");
    match statement.dialect {
        Dialect::Postgres => {
            let sets = statement.has_any(&["set_config ("]) && !statement.has_any(&[", true )"]);
            sets || !is_passing && !statement.starts("SET LOCAL|CONSTRAINTS")
        }
        Dialect::Mysql => !is_passing || statement.has_any(&["@"]),
    }
}

/// A statement's place in its script, and where it is to run.
struct Context<'a> {
    target: Target<'a>,
    catalog: &'a Catalog,
    uses_sessions: bool,
    program: &'a Program,
    instruction: &'a Instruction,
}

impl Context<'_> {
    /// `None` if the statement needs instrumentation and cannot have it.
    fn prepare(
        &self,
        sql: &Sql,
        form: &Form,
        instrumentation: Option<&Instrumentation>,
        recalls_ids: bool,
    ) -> Result<Option<Prepared>> {
        let (kind, dialect) = (self.target.kind, self.target.kind.dialect());
        let (written, plan) = match (sql, &form.command) {
            (Sql::Data(written), Command::Data(plan)) => (written, plan),
            (Sql::Opaque(statement), _) => {
                let alters_session = alters_session(statement);
                let marks_session = alters_session || self.uses_sessions;
                return Ok(Some(Prepared {
                    marks_session,
                    alters_session,
                    ..self.translate(statement, false)?
                }));
            }
            (Sql::TwoPhase(..), _) if kind == Kind::Sqlite => {
                return Err(
                    Diagnostic::new("SQLite has no prepared transactions").help("use PostgreSQL or MySQL")
                );
            }
            _ => return Ok(Some(Prepared::default())),
        };
        let mut statement = reread(&sql_text(&**written, dialect), dialect)?;
        let recorded = match instrumentation {
            Some(instrumentation) => hide(std::slice::from_ref(instrumentation), &mut statement)
                .and_then(|()| instrumentation.instrument(&mut statement, plan, &form.tracking)),
            None => Some(Recorded::default()),
        };
        let Some(recorded) = recorded else { return Ok(None) };
        if kind == Kind::Sqlite {
            sqlite::translate(&mut statement, self.catalog);
        }
        let prepared =
            self.translate(&Opaque { text: sql_text(&statement, dialect), dialect }, has_one_row(plan))?;
        let marks_session = prepared.marks_session || (recalls_ids && (plan.writes || plan.calls(|_| true)));
        Ok(Some(Prepared { recorded, marks_session, ..prepared }))
    }

    fn translate(&self, statement: &Opaque, draws_once: bool) -> Result<Prepared> {
        let lookup = |name: &str| {
            let used =
                self.instruction.uses.iter().find(|&&variable| self.program.variables[variable] == name);
            let constant = || self.program.constants.get(name).cloned().unwrap_or_default();
            Ok(used.map_or_else(|| Expr::Const(constant()), |&variable| Expr::Variable(variable)))
        };
        let session_lock = statement.session_lock();
        Ok(Prepared {
            template: self.target.template(&statement.text, Origin::Script { draws_once }, &lookup)?,
            marks_session: session_lock == Some(SessionLock::Take),
            session_lock,
            times_out_itself: statement.has_any(&["get_lock ("]),
            ..Prepared::default()
        })
    }
}

/// The syntax tree of a statement that racelab has printed.
fn reread(text: &str, dialect: Dialect) -> Result<ast::Statement> {
    parse_tokens(tokenize_queries(&Snippet::detached(text), dialect)?, dialect)
}

fn has_one_row(plan: &Plan) -> bool {
    plan.sources().all(|source| match &source.relation {
        Relation::Table(scan) => scan.access.is_single_row(),
        other => matches!(other, Relation::Query(_)),
    })
}

impl Target<'_> {
    /// Translates one of an invariant's queries.
    pub fn query(
        self,
        query: &str,
        catalog: &Catalog,
        instrumentation: &[Instrumentation],
    ) -> Result<Template> {
        let (dialect, constant) =
            (self.kind.dialect(), |name: &str| self.scenario.constant(name).map(Expr::Const));
        if self.scenario.opaque_because.is_some() {
            return self.template(query, Origin::Invariant, &constant);
        }
        let mut query = reread(query, dialect)?;
        if hide(instrumentation, &mut query).is_none() {
            return Err(
                Diagnostic::new("on a server, `*` cannot stand for this join").help("name the columns")
            );
        }
        if self.kind == Kind::Sqlite {
            sqlite::translate(&mut query, catalog);
        }
        self.template(&sql_text(&query, dialect), Origin::Invariant, &constant)
    }

    pub fn table(self, name: &str) -> String {
        let name = quoted(name, self.kind.dialect());
        if self.kind == Kind::Sqlite {
            name
        } else {
            format!("{}.{name}", self.confinement.schema(self.database))
        }
    }
}
