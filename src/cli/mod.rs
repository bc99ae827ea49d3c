//! The command line: one module for each command, and what they share.

mod exit;
mod flags;
mod input;
mod job;
mod output;
mod progress;
mod replay;
mod run;
mod show;
mod test;

use std::io::{self, IsTerminal, Write};
use std::process::{self, ExitCode};

use clap::{Parser, Subcommand};

use exit::Exit;

const EXAMPLES: &str = "\
Examples:
  racelab run scenarios/double_submit.toml           See the race and its fixes
  racelab show scenarios/double_submit.toml -s occ   Print one fix as SQL
  racelab test scenarios                             Hold every file to its expectations

Exit codes: 0 done, 1 a test failed, 2 bad input, 4 a file could not be used, 130 interrupted.";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Replay(replay::Replay),
    Test(test::Test),
    Show(show::Show),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Without a handler Ctrl-C still ends the process, by its signal.
    ctrlc::set_handler(interrupt).ok();
    let outcome = match command {
        Command::Run(run) => run.execute(),
        Command::Replay(replay) => replay.execute(),
        Command::Test(test) => test.execute(),
        Command::Show(show) => show.execute(),
    };
    let exit = outcome.unwrap_or_else(|failure| {
        failure.print();
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn interrupt() {
    if io::stderr().is_terminal() {
        // Leaves the line of the last progress bar.
        writeln!(io::stderr()).ok();
    }
    process::exit(Exit::Interrupted as i32);
}
