//! `racelab play`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use ratatui::DefaultTerminal;

use super::check::levels;
use super::database::{self, DatabaseFlag};
use super::exit::{Exit, Failure};
use super::flags::{Levels, Shared};
use super::input::Input;
use super::output;
use crate::experiment::Experiment;
use crate::play::{self, Game, Leave};
use crate::report::Rerun;
use crate::scheduler::check::stateless::{self, Reach};
use crate::scheduler::stepwise::Rules;
use crate::server::Durability;
use crate::source::{Diagnostic, printable};

const EXAMPLES: &str = "\
Examples:
  racelab play double_submit
  racelab play write_skew -s transaction --isolation repeatable-read

A digit steps that worker, u undoes, h gives a hint, s and i switch strategy and isolation level.";

/// Be the scheduler: step the workers yourself, and try to break the scenario
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Play {
    /// The scenario: a file, or a built-in one's name
    file: PathBuf,

    #[command(flatten)]
    database: DatabaseFlag,

    #[command(flatten)]
    shared: Shared,
}

impl Play {
    pub fn execute(&self) -> Result<Exit, Failure> {
        self.shared.refuse_formats("play")?;
        let game = self.experiments(&self.shared)?;
        if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
            let error = Diagnostic::new("`play` needs a terminal")
                .help("`racelab replay` takes the moves as a schedule");
            return Err(Failure::bad_input(error));
        }
        // This also sets a panic hook that restores the terminal.
        let games = ratatui::try_init()
            .map_err(Failure::unusable)
            .and_then(|mut terminal| self.games(&mut terminal, game));
        ratatui::restore();
        let (leave, command) = games?;
        output::write(&printable(&format!("{command}\n")))?;
        Ok(if leave == Leave::Interrupt { Exit::Interrupted } else { Exit::Done })
    }

    /// An experiment for each strategy that applies.
    fn experiments(&self, flags: &Shared) -> Result<(Input, Vec<Experiment>), Failure> {
        // The model gives hints and needs no server, so a file that it takes is played there.
        let input = match Input::for_address(&self.file, flags, flags.overrides()?, &self.database)?.0 {
            input if input.scenario.opaque_because.is_some() => {
                Input::for_database(&self.file, flags, flags.overrides()?, &self.database, Durability::None)?
            }
            input => input,
        };
        let scenario = input.scenario.at_check_scope();
        let prepared = scenario.strategies.iter().map(|strategy| Experiment::stepwise(&scenario, strategy));
        let prepared = prepared.collect::<Result<Vec<_>, _>>().map_err(|error| input.failure(error))?;
        match prepared.first() {
            Some(Err(why)) if prepared.iter().all(Result::is_err) => {
                Err(input.failure(Diagnostic::new(format!("no strategy applies: {why}"))))
            }
            _ => Ok((input, prepared.into_iter().flatten().collect())),
        }
    }

    /// Returns how the last game was left, and the command that replays it.
    fn games(
        &self,
        terminal: &mut DefaultTerminal,
        (mut input, mut experiments): (Input, Vec<Experiment>),
    ) -> Result<(Leave, String), Failure> {
        let (mut flags, mut strategy) = (self.shared.clone(), 0);
        loop {
            let experiment = &experiments[strategy % experiments.len()];
            let (leave, schedule) = match &input.database {
                Some(database) => {
                    let play = |reach: &mut Reach| play::on_server::play(terminal, experiment, reach);
                    let played =
                        stateless::with_positions(&database.server, experiment, flags.seed, play).flatten();
                    database::unless_interrupted(input.file.sources(), played)?
                }
                None => {
                    let rules = Rules::new(experiment);
                    let mut game = Game::new(&rules, flags.seed);
                    (play::play(terminal, &mut game).map_err(Failure::unusable)?, game.schedule().clone())
                }
            };
            match leave {
                Leave::NextStrategy => strategy += 1,
                Leave::NextIsolation => {
                    let (present, all) =
                        (experiment.scenario.databases[0].isolation, || levels(experiment.scenario.dialect));
                    flags.isolation = all().find(|&level| level > present).or(all().next()).map(Levels::One);
                    (input, experiments) = self.experiments(&flags)?;
                }
                leave => {
                    let moves = ["--schedule", &schedule.to_string()];
                    let replay =
                        Rerun { db: self.database.public_url(), ..flags.rerun("replay", &self.file) };
                    return Ok((leave, replay.line(&experiment.scenario, &experiment.strategy.name, &moves)));
                }
            }
        }
    }
}
