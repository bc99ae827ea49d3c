//! The command line: one module for each command, and what they share.

mod advise;
mod axis;
mod calibrate;
mod check;
mod database;
mod exit;
mod flags;
mod html;
mod input;
mod interrupt;
mod job;
mod output;
mod play;
mod progress;
mod replay;
mod run;
mod show;
mod start;
mod sweep;
mod test;
mod trials;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use exit::Exit;

const EXAMPLES: &str = "\
Examples:
  racelab run scenarios/double_submit.toml           See the race and its fixes
  racelab check scenarios/double_submit.toml         Prove which fixes hold
  racelab show scenarios/double_submit.toml -s occ   Print one fix as SQL
  racelab test scenarios                             Hold every file to its expectations

Exit codes: 0 done, 1 check or test found a failure, 2 bad input, 3 unknown,
4 a database or a file could not be used, 130 interrupted.";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Check(check::Check),
    Replay(replay::Replay),
    Test(test::Test),
    Sweep(sweep::Sweep),
    Advise(advise::Advise),
    Show(show::Show),
    Calibrate(calibrate::Calibrate),
    Play(play::Play),
    List(start::List),
    New(start::New),
    Schema(start::Schema),
    Completions(start::Completions),
    Man(start::Man),
}

/// The `racelab` command: reads the process's arguments, and returns its exit code.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    interrupt::listen();
    let outcome = match command {
        Command::Run(run) => run.execute(),
        Command::Check(check) => check.execute(),
        Command::Replay(replay) => replay.execute(),
        Command::Test(test) => test.execute(),
        Command::Sweep(sweep) => sweep.execute(),
        Command::Advise(advise) => advise.execute(),
        Command::Calibrate(calibrate) => calibrate.execute(),
        Command::Show(show) => show.execute(),
        Command::Play(play) => play.execute(),
        Command::List(list) => list.execute(),
        Command::New(new) => new.execute(),
        Command::Schema(schema) => schema.execute(),
        Command::Completions(completions) => completions.execute(),
        Command::Man(man) => man.execute(),
    };
    let exit = outcome.unwrap_or_else(|failure| {
        failure.print();
        failure.exit
    });
    ExitCode::from(if interrupt::has_come() { Exit::Interrupted } else { exit } as u8)
}
