//! Every statement of an experiment, made ready for one server.

use itertools::Itertools;

use super::instrumentation::{Instrumentation, hide};
use super::translate::{Target, Translator, Variables};
use super::{Template, quoted};
use crate::experiment::Experiment;
use crate::handler::Program;
use crate::handler::program::{Form, Instruction, Op};
use crate::plan::{Command, Plan, Relation, Slot};
use crate::schema::{SetupStatement, unqualified};
use crate::script::{Sql, TwoPhase, sql_text};
use crate::server::Kind;
use crate::source::Diagnostic;
use crate::sql::expr::{Expr, Special};

type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Debug, Default)]
pub struct Prepared {
    pub template: Template,
    /// The slots whose version records follow the statement's own columns.
    pub recorded: Vec<Slot>,
    /// Whether the statement leaves something in the session that a later statement may need.
    pub marks_session: bool,
    /// Whether the statement takes a lock that outlasts transactions.
    pub takes_named_lock: bool,
    /// Whether a `FOR EACH` goes through the statement's rows.
    pub is_loop: bool,
}

pub struct Scripts {
    /// By request, instruction and database.
    pub statements: Vec<Vec<Vec<Option<Prepared>>>>,
    /// By request.
    pub needs: Vec<Needs>,
}

/// What a script does later on that some servers must know when its transaction begins.
#[derive(Clone, Copy)]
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
        let instruction = |program: &Program, instruction: &Instruction| {
            let Op::Sql(statement) = &instruction.op else { return Ok(Vec::new()) };
            let forms = statement.forms.iter().enumerate().map(|(database, form)| {
                let Some(form) = form else { return Ok(None) };
                let context = Context { target: Target { database, ..main }, program, instruction };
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

/// A statement's place in its script, and where it is to run.
struct Context<'a> {
    target: Target<'a>,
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
            (Sql::TwoPhase(..), _) if kind == Kind::Sqlite => {
                return Err(
                    Diagnostic::new("SQLite has no prepared transactions").help("use PostgreSQL or MySQL")
                );
            }
            _ => return Ok(Some(Prepared::default())),
        };
        let mut statement = unqualified(&sql_text(&**written, dialect), dialect)?;
        let lookup = |name: &str| {
            let used =
                self.instruction.uses.iter().find(|&&variable| self.program.variables[variable] == name);
            let constant = || self.program.constants.get(name).cloned().unwrap_or_default();
            Ok(used.map_or_else(|| Expr::Const(constant()), |&variable| Expr::Variable(variable)))
        };
        let mut translator = Translator::new(self.target, Variables(dialect, &lookup), has_one_row(plan));
        let recorded = match instrumentation {
            Some(instrumentation) => hide(std::slice::from_ref(instrumentation), &mut statement)
                .and_then(|()| instrumentation.instrument(&mut statement, plan, &form.tracking)),
            None => Some(Vec::new()),
        };
        let Some(recorded) = recorded else { return Ok(None) };
        translator.translate(&mut statement);
        let holds_lock =
            |function| matches!(function, Special::GetLock | Special::Lock { until_commit: false, .. });
        let takes_named_lock = plan.calls(holds_lock);
        let marks_session = takes_named_lock || (recalls_ids && (plan.writes || plan.calls(|_| true)));
        Ok(Some(Prepared {
            template: translator.finish(&sql_text(&statement, dialect))?,
            recorded,
            marks_session,
            takes_named_lock,
            is_loop: false,
        }))
    }
}

fn has_one_row(plan: &Plan) -> bool {
    plan.sources().all(|source| match &source.relation {
        Relation::Table(scan) => scan.access.is_single_row(),
        other => matches!(other, Relation::Query(_)),
    })
}

impl Target<'_> {
    pub fn setup(self, statement: &SetupStatement) -> Result<Template> {
        let mut statement = statement.clone();
        self.with_constants(|translator| {
            translator.translate(&mut statement.sql);
            statement.to_text(self.kind.dialect())
        })
    }

    /// Translates one of an invariant's queries.
    pub fn query(self, query: &str, instrumentation: &[Instrumentation]) -> Result<Template> {
        let mut query = unqualified(query, self.kind.dialect())?;
        if hide(instrumentation, &mut query).is_none() {
            return Err(
                Diagnostic::new("on a server, `*` cannot stand for this join").help("name the columns")
            );
        }
        self.with_constants(|translator| {
            translator.is_invariant = true;
            translator.translate(&mut query);
            sql_text(&query, self.kind.dialect())
        })
    }

    fn with_constants(self, translate: impl FnOnce(&mut Translator) -> String) -> Result<Template> {
        let lookup = |name: &str| self.scenario.constant(name).map(Expr::Const);
        let mut translator = Translator::new(self, Variables(self.kind.dialect(), &lookup), false);
        let text = translate(&mut translator);
        translator.finish(&text)
    }

    pub fn table(self, name: &str) -> String {
        let name = quoted(name, self.kind.dialect());
        if self.kind == Kind::Sqlite { name } else { format!("{}.{name}", self.schemas[self.database]) }
    }
}
