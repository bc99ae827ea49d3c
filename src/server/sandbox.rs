//! An experiment, set up in a database that has a random name and is removed with the sandbox.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::Snapshot;
use super::application::{self, Access, Application};
use super::confinement::Confinement;
use super::history::History;
use super::mysql::HIDDEN_KEY;
use super::setup::{Loader, in_setup};
use super::sql::instrumentation::Instrumentation;
use super::sql::{OWN_PREFIX, Obstacle, Scripts, Target, Template, Values, quoted};
use super::sqlite::Layout;
use super::{Answer, Connection, Error, Kind, LockWait, Login, Result, Server};
use crate::experiment::Experiment;
use crate::handler::{EPOCH, Interpreter, Program, RandomSource};
use crate::model::Database;
use crate::plan::Command;
use crate::scenario::Trigger;
use crate::scenario::application::App;
use crate::script::Control;
use crate::source::{Diagnostic, Snippet};
use crate::sql::expr::Special;
use crate::sql::{Isolation, Row, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Lost updates are counted, and the server tells the time.
    Load,
    /// The statements go as they are, at the times of the model's clock.
    Replay,
}

impl Purpose {
    /// Whether the time goes to the server as a value, in place of its own `now()`. Opaque SQL may read
    /// the server's clock where racelab cannot see it, and so keeps to that one.
    fn binds_clock(self, kind: Kind, experiment: &Experiment) -> bool {
        !experiment.is_opaque() && (self == Self::Replay || kind == Kind::Sqlite)
    }
}

pub struct Sandbox<'e> {
    pub experiment: &'e Experiment,
    pub(super) scripts: Scripts,
    /// One entry for each database, or none if lost updates are not counted.
    pub(super) instrumentation: Vec<Instrumentation<'e>>,
    history: Mutex<History>,
    purpose: Purpose,
    /// Whether some statement keeps lost updates from being counted.
    is_uncountable: bool,
    layout: Mutex<Option<Arc<Layout>>>,
    pub(super) confinement: Confinement,
    /// It ends before its database is removed.
    pub application: Option<Application<'e>>,
    run: Run<'e>,
}

/// The databases that a run has made on the server, and has to remove.
struct Run<'e> {
    server: &'e Server,
    name: String,
    databases: Vec<String>,
    admin: Mutex<Box<dyn Connection>>,
}

impl<'e> Sandbox<'e> {
    pub fn create(server: &'e Server, experiment: &'e Experiment, purpose: Purpose) -> Result<Self> {
        let (kind, scenario) = (server.kind, &experiment.scenario);
        refuse_the_impossible(kind, experiment, purpose)?;
        let run = format!("{OWN_PREFIX}{:012x}", RandomState::new().hash_one(SystemTime::now()) >> 16);
        let mut admin = server.connect(Login { run: run.clone(), ..Login::default() })?;
        let confinement = Confinement::survey(kind, &mut *admin, &run, scenario)?;
        let binds_clock = purpose.binds_clock(kind, experiment);
        let main = Target { kind, scenario, confinement: &confinement, database: 0, binds_clock };

        let mut instrumentation = if purpose == Purpose::Load && !experiment.is_opaque() {
            instrument(kind, experiment)
        } else {
            Vec::new()
        };
        let mut is_uncountable = false;
        let scripts = loop {
            match Scripts::new(experiment, main, &instrumentation) {
                Ok(scripts) => break scripts,
                Err(Obstacle::Refused(error)) => return Err(error.into()),
                Err(Obstacle::Uncountable) => (instrumentation, is_uncountable) = (Vec::new(), true),
            }
        };

        let each = (0..scenario.databases.len()).map(|database| confinement.name(database));
        let databases = if kind == Kind::Postgres { vec![run.clone()] } else { each.collect() };
        let mut run = Run { server, name: run, databases: Vec::new(), admin: Mutex::new(admin) };
        for database in databases {
            server.driver.create(&mut **run.admin(), &run.name, &database)?;
            run.databases.push(database);
        }
        let history = Mutex::default();
        let mut sandbox = Self {
            experiment,
            scripts,
            instrumentation,
            history,
            purpose,
            is_uncountable,
            layout: Mutex::default(),
            confinement,
            application: None,
            run,
        };
        match &scenario.app {
            Some(app) => sandbox.host(app)?,
            None => sandbox.fill_databases()?,
        }
        Ok(sandbox)
    }

    fn make_role(&self) -> Result<()> {
        if self.confinement.has_role { self.confinement.make_role(&mut **self.run.admin()) } else { Ok(()) }
    }

    fn fill_databases(&self) -> Result<()> {
        self.make_role()?;
        match self.kind() {
            Kind::Sqlite if !self.experiment.is_opaque() => self.copy_the_model(),
            // On PostgreSQL each setup runs in `public`, which the main database keeps.
            _ => (0..self.experiment.databases.len()).rev().try_for_each(|id| self.set_up(id)),
        }
    }

    /// Ends all sessions, and sets everything up again from nothing.
    pub fn rebuild(&self) -> Result<()> {
        if self.application.is_some() {
            return Err(Diagnostic::new(
                "a request changes the schema, which cannot be put back under an application",
            )
            .into());
        }
        let Run { server, name, databases, .. } = &self.run;
        self.disconnect()?;
        *self.history() = History::default();
        for database in databases {
            server.driver.remove(&mut **self.run.admin(), database)?;
            server.driver.create(&mut **self.run.admin(), name, database)?;
        }
        self.fill_databases()
    }

    pub fn has_prepared_transactions(&self) -> bool {
        !self.history().in_doubt.is_empty()
    }

    fn layout(&self) -> MutexGuard<'_, Option<Arc<Layout>>> {
        self.layout.lock().expect("no session has panicked")
    }

    /// Sets the database up for an application, and leaves that running and warm, with the rows as `before` left them.
    fn host(&mut self, app: &'e App) -> Result<()> {
        let database =
            if self.kind() == Kind::Postgres { self.run.name.clone() } else { self.confinement.name(0) };
        let access =
            Access::new(self.run.server.upstream(&self.run.name, &database)?, self.confinement.clone())?;
        self.make_role()?;
        application::migrate(self.experiment, app, &access)?;
        self.set_up(0)?;
        let mut application = Application::start(self.experiment, app, &access, self.purpose)?;
        application.rehearse(&mut Snapshot::take(self)?)?;
        self.application = Some(application);
        Ok(())
    }

    pub fn kind(&self) -> Kind {
        self.run.server.kind
    }

    pub(super) fn target(&self, database: usize) -> Target<'_> {
        let (kind, scenario) = (self.kind(), &self.experiment.scenario);
        let binds_clock = self.purpose.binds_clock(kind, self.experiment);
        Target { kind, scenario, confinement: &self.confinement, database, binds_clock }
    }

    pub(super) fn run_name(&self) -> &str {
        &self.run.name
    }

    pub(super) fn connect(&self, database: usize) -> Result<Box<dyn Connection>> {
        self.run.server.connect(Login {
            run: self.run.name.clone(),
            schema: Some(self.confinement.schema(database)),
            has_changing_schema: self.scripts.changes_schema,
            counts_changed_rows: self.experiment.settings(database).counts_changed_rows,
            layout: self.layout().clone(),
        })
    }

    /// What `now()` says in the sandbox, in microseconds since 1970.
    pub fn now(&self) -> i64 {
        match (&*self.layout(), self.purpose) {
            (Some(layout), _) => layout.now(),
            (None, Purpose::Replay) => EPOCH,
            (None, Purpose::Load) => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64,
        }
    }

    /// In a replay, MySQL's column defaults and `ON UPDATE` can follow the model's clock too.
    pub(super) fn set_clock(&self, connection: &mut dyn Connection, now: i64) -> Result<()> {
        if self.kind() != Kind::Mysql || !self.target(0).binds_clock {
            return Ok(());
        }
        connection.run(&format!("SET timestamp = {}.{:06}", now / 1_000_000, now % 1_000_000))
    }

    /// Sends a statement that no worker runs.
    pub(super) fn send(&self, connection: &mut dyn Connection, template: &Template) -> Result<Answer> {
        let (text, bound) = self.fill(template)?;
        connection.query(&text, &bound)
    }

    /// Sends a statement that is sent only once, and whose rows nobody reads.
    pub(super) fn perform(&self, connection: &mut dyn Connection, template: &Template) -> Result<()> {
        let (text, bound) = self.fill(template)?;
        if bound.is_empty() { connection.run(&text) } else { connection.query(&text, &bound).map(drop) }
    }

    fn fill(&self, template: &Template) -> Result<(String, Values)> {
        let mut random = RandomSource { now: self.now(), ..RandomSource::new(0, 0) };
        let values = template.values(&Interpreter::default(), &mut random).map_err(Error::Statement)?;
        Ok(template.fill(&values, self.kind(), false))
    }

    /// An error about a table or a column is the file's mistake, unless its scripts change the schema.
    pub(super) fn blame(&self, error: Error) -> Error {
        match error {
            Error::Statement(error)
                if error.condition().is_about_the_schema() && !self.scripts.changes_schema =>
            {
                Error::rejected(self.kind(), error)
            }
            other => other,
        }
    }

    fn set_up(&self, database: usize) -> Result<()> {
        let Experiment { scenario, strategy, rewrite, .. } = self.experiment;
        let (is_postgres, mut target) = (self.kind() == Kind::Postgres, self.target(database));
        let own = strategy.written_setup.iter().filter(|_| database == 0);
        let added =
            rewrite.setup[database].iter().map(|added| Snippet::detached(added.to_text(scenario.dialect)));
        let added = added.collect_vec();
        let setup = scenario.databases[database].written_setup.iter().chain(own).chain(&added);

        let mut connection = self.connect(if is_postgres { 0 } else { database })?;
        match self.kind() {
            Kind::Postgres => self.prepare_postgres(&mut *connection, database, setup.clone())?,
            Kind::Mysql => self.prepare_mysql(&mut *connection)?,
            Kind::Sqlite => {}
        }
        target.binds_clock &= is_postgres;
        let mut loader = Loader::new(self, target, &mut *connection);
        setup.into_iter().try_for_each(|snippet| loader.load(snippet))?;
        loader.finish()?;
        if is_postgres && database > 0 {
            let schema = self.confinement.schema(database);
            connection.run(&format!("ALTER SCHEMA public RENAME TO {schema}; CREATE SCHEMA public"))?;
        }
        // The setup's connection may hold locks and settings of its own.
        drop(connection);
        let alterations =
            self.instrumentation.get(database).map(Instrumentation::alterations).unwrap_or_default();
        if !alterations.is_empty() {
            let mut connection = self.connect(database)?;
            alterations.iter().try_for_each(|alteration| connection.run(alteration).map_err(in_setup))?;
        }
        Ok(())
    }

    fn prepare_postgres<'s>(
        &self,
        connection: &mut dyn Connection,
        database: usize,
        mut setup: impl Iterator<Item = &'s Snippet>,
    ) -> Result<()> {
        if self.prepares() && connection.query("SHOW max_prepared_transactions", &[])?.text() == "0" {
            let cure = "start it with `max_prepared_transactions` above 0";
            return Err(Error::unusable("this server takes no prepared transactions", cure));
        }
        let tables = &self.experiment.settings(database).catalog.tables;
        if tables.iter().any(|table| !table.exclusions.is_empty())
            && !setup.any(|snippet| snippet.text.to_lowercase().contains("btree_gist"))
        {
            // The model needs no extension. If it cannot be made, a constraint that needs it gives the error.
            connection.run("CREATE EXTENSION IF NOT EXISTS btree_gist").ok();
        }
        Ok(())
    }

    fn prepare_mysql(&self, connection: &mut dyn Connection) -> Result<()> {
        if self.prepares() && connection.run("XA RECOVER").is_err() {
            let message = "this user cannot list prepared transactions, so some could be left behind";
            return Err(Error::unusable(message, "racelab needs `GRANT XA_RECOVER_ADMIN ON *.* TO …`"));
        }
        // As PostgreSQL's view does, a table in memory ignores its readers' snapshots.
        // Some servers have that engine disabled, so it is asked for only if the table will get rows.
        let engine = if self.prepares() { "MEMORY" } else { "InnoDB" };
        connection.run(&format!(
            "CREATE TABLE pg_prepared_xacts (gid VARCHAR(200) COLLATE utf8mb4_bin {HIDDEN_KEY}) ENGINE = {engine}"
        ))?;
        self.set_clock(connection, EPOCH)
    }

    fn prepares(&self) -> bool {
        self.scripts.needs.iter().any(|needs| needs.prepares)
    }

    fn copy_the_model(&self) -> Result<()> {
        let (settings, storage) = &self.experiment.databases[0];
        let tables = &settings.catalog.tables;
        let extras = (0..tables.len()).map(|id| {
            self.instrumentation
                .first()
                .map(|instrumentation| instrumentation.extra_columns(id))
                .unwrap_or_default()
        });
        let (layout, statements) = Layout::new(&settings.catalog, &extras.collect_vec())?;
        *self.layout() = Some(Arc::new(layout));
        let (connection, model) = (&mut *self.connect(0)?, Database::new(settings, storage.clone()));
        connection.run("PRAGMA foreign_keys = OFF; BEGIN")?;
        statements.iter().try_for_each(|statement| connection.run(statement).map_err(in_setup))?;
        for (id, table) in tables.iter().enumerate() {
            let columns = table.columns.iter().map(|column| column.name.as_str()).collect_vec();
            self.insert(connection, &table.name, &columns, &model.committed_rows(id)).map_err(in_setup)?;
        }
        connection.run("COMMIT")?;
        // SQLite lacks much of PostgreSQL's SQL, and it is kinder to say so before the run.
        for (program, statements) in self.experiment.programs.iter().zip(&self.scripts.statements) {
            for (instruction, forms) in program.code.iter().zip(statements) {
                for text in forms.iter().flatten().filter_map(|prepared| prepared.template.explanation()) {
                    connection.run(&text).map_err(|error| error.at(instruction.span))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn insert(
        &self,
        connection: &mut dyn Connection,
        table: &str,
        columns: &[&str],
        rows: &[Row],
    ) -> Result<()> {
        const VALUES_AT_ONCE: usize = 2000;
        let dialect = self.kind().dialect();
        let names = columns.iter().map(|name| quoted(name, dialect)).join(", ");
        let head = format!("INSERT INTO {} ({names})", quoted(table, dialect));
        for rows in rows.chunks(VALUES_AT_ONCE.div_ceil(columns.len().max(1))) {
            self.send(connection, &Template::of_rows(&head, rows))?;
        }
        Ok(())
    }

    fn commands(&self) -> impl Iterator<Item = &Command> {
        self.experiment.programs.iter().flat_map(Program::forms).map(|(_, form)| &form.command)
    }

    /// The connections that wait for a lock, by the server's own account.
    pub fn waits(&self) -> Result<Vec<LockWait>> {
        self.run.server.driver.waits(&mut **self.run.admin(), &self.run.name)
    }

    /// Opens a snapshot, and InnoDB purges nothing newer until the result is dropped.
    pub fn hold_back_purge(&self) -> Result<impl Sized + use<>> {
        let mut connection = self.connect(0)?;
        connection.run(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT",
        )?;
        Ok(connection)
    }

    /// Makes the statement that a connection is running fail.
    pub fn cancel(&self, connection: i64) -> Result<()> {
        self.run.server.driver.cancel(&mut **self.run.admin(), &self.run.name, connection)
    }

    /// Whether the statement that a handler is at has a timeout of its own, as `GET_LOCK` does.
    pub fn times_out_itself(&self, kind: usize, handler: &Interpreter) -> bool {
        let forms = &self.scripts.statements[kind][handler.address()];
        handler.instruction(&self.experiment.programs[kind]).is_some()
            && forms.iter().flatten().any(|prepared| prepared.times_out_itself)
    }

    /// How long a wait can last and still be ended by a timer of the server's.
    pub fn patience(&self) -> Result<Duration> {
        const NAMED_LOCKS: Duration = Duration::from_secs(60);
        let timeouts = self.commands().filter_map(|command| match command {
            Command::Control(Control::SetLockTimeout { timeout, .. }) => *timeout,
            _ => None,
        });
        let mut statements = self.scripts.statements.iter().flatten().flatten().flatten();
        let timeouts =
            timeouts.chain(statements.any(|prepared| prepared.times_out_itself).then_some(NAMED_LOCKS));
        let longest = timeouts.chain(self.experiment.strategy.lock_timeout).max().unwrap_or_default();
        Ok(longest + self.deadlock_timeout()? + Duration::from_secs(2))
    }

    /// How long a statement waits before the server looks for a deadlock.
    pub fn deadlock_timeout(&self) -> Result<Duration> {
        if self.kind() != Kind::Postgres {
            return Ok(Duration::ZERO);
        }
        let setting = self.run.admin().query("SELECT current_setting('deadlock_timeout')::interval", &[])?;
        Ok(setting.first_column().find_map(Value::as_duration).unwrap_or_default())
    }

    /// Ends all sessions, so that no thread waits for one any more.
    pub fn disconnect(&self) -> Result<()> {
        self.run.with_admin(|admin| self.run.server.driver.disconnect(admin, &self.run.name))
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no session has panicked")
    }

    /// The updates that were lost, or why that cannot be told exactly.
    pub fn lost_updates(&self) -> std::result::Result<i64, String> {
        let history = self.history();
        let reads_dirty =
            self.kind() == Kind::Mysql && self.experiment.levels().contains(&Isolation::ReadUncommitted);
        if self.application.is_some() {
            Err("only an application's code shows which read a write came from".to_owned())
        } else if let Some(why) = &self.experiment.scenario.opaque_because {
            Err(format!("the model does not take this file ({why})"))
        } else if self.is_uncountable {
            Err("a statement takes values from rows in a way that a server does not report".to_owned())
        } else if reads_dirty && history.has_undone_writes {
            Err("a request may have read a write that was then rolled back".to_owned())
        } else if history.has_doubtful_write {
            Err("a request overwrote a row that it had not found, and may have inserted that row itself"
                .to_owned())
        } else {
            Ok(history.lost_updates())
        }
    }

    /// Removes the sandbox, and passes on the outcome of the work in it unless the removal fails.
    pub fn remove<T>(mut self, outcome: Result<T>) -> Result<T> {
        self.application = None;
        match (outcome, self.run.remove()) {
            (outcome, Ok(())) => outcome,
            (Err(Error::Unusable(cause)), Err(left)) => Err(Error::Unusable(cause.help(left))),
            (_, Err(left)) => Err(Error::unusable("the run could not be removed from the server", &left)),
        }
    }
}

impl Run<'_> {
    fn admin(&self) -> MutexGuard<'_, Box<dyn Connection>> {
        self.admin.lock().expect("no session has panicked")
    }

    /// Does `work` on the administrative connection, or on a new one if that is lost.
    fn with_admin(&self, work: impl Fn(&mut dyn Connection) -> Result<()>) -> Result<()> {
        let mut admin = self.admin();
        work(&mut **admin).or_else(|_| {
            *admin = self.server.connect(Login { run: self.name.clone(), ..Login::default() })?;
            work(&mut **admin)
        })
    }

    /// On failure, names the databases that are left.
    fn remove(&mut self) -> std::result::Result<(), String> {
        let (names, driver) = (std::mem::take(&mut self.databases), &self.server.driver);
        if names.is_empty() {
            return Ok(());
        }
        let removed = self.with_admin(|admin| {
            driver.disconnect(admin, &self.name)?;
            names.iter().try_for_each(|name| driver.remove(admin, name))
        });
        removed
            .map_err(|_| format!("{} is left behind; the next run prints how to remove it", names.join(", ")))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        // An earlier error is on its way to the user. The next run reports any database that is left.
        self.remove().ok();
    }
}

fn instrument(kind: Kind, experiment: &Experiment) -> Vec<Instrumentation<'_>> {
    let instrumentation = experiment.databases.iter().enumerate().map(|(id, (settings, _))| {
        let forms =
            experiment.programs.iter().flat_map(Program::forms).filter(|&(database, _)| database == id);
        Instrumentation::new(
            kind,
            &experiment.scenario.databases[id].name,
            &settings.catalog,
            forms.map(|(_, form)| form),
        )
    });
    instrumentation.collect()
}

fn refuse_the_impossible(
    kind: Kind,
    experiment: &Experiment,
    purpose: Purpose,
) -> std::result::Result<(), Diagnostic> {
    let scenario = &experiment.scenario;
    let bends_time = scenario.requests.iter().any(|request| {
        matches!(request.trigger, Trigger::Every(_))
            || request.faults.clock_skew != 0
            || request.faults.clock_step > 0.0
    });
    let problem = if let Some(replica) = scenario.databases.iter().find(|database| database.follows.is_some())
    {
        format!("`{}` is a replica, and a server cannot be made to lag", replica.name)
    } else if kind == Kind::Sqlite && scenario.databases.len() > 1 {
        "SQLite takes scenarios with one database".to_owned()
    } else if purpose == Purpose::Load
        && bends_time
        && experiment.plans().any(|(_, plan)| plan.calls(Special::reads_clock))
    {
        "background jobs and clock faults move the clock that this SQL reads, and a server's cannot be moved"
            .to_owned()
    } else {
        return Ok(());
    };
    Err(Diagnostic::new(problem).help("leave out `--db`, and the model runs it"))
}
