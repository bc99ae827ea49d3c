//! Mutates the shipped scenarios and schedules for them: whatever comes of it, nothing may panic.
//!
//! `RACELAB_FUZZ_SECONDS=600 cargo test --lib fuzz` goes on through the seeds for that long.

use std::panic::catch_unwind;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use crate::experiment::Experiment;
use crate::scenario::{Overrides, ScenarioFile};
use crate::scheduler::replay;
use crate::scheduler::schedule::Schedule;
use crate::source::Diagnostic;
use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const QUICK_CASES: u64 = 300;

/// Separated by spaces.
const SPLINTERS: &str = "( ) ' \" ` ; , : :: ! * . - = [ ] /* -- \\ \n \0 é 日 \u{feff} $1 0 -1 1e999 9223372036854775807 \
    NULL '' () (1,2) :rows END BEGIN; COMMIT; ROLLBACK; RETRY; BREAK; RAISE; BINARY MOD DEFAULT DISTINCT count(*) \
    !part !victim !first !late_purge !timeout !crash !drop #2 (random=0)";

struct Mutator(Xoshiro256PlusPlus);

impl Mutator {
    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.0.random_range(0..items.len())]
    }

    /// Drops, replaces or adds a word or a line. New ones come mostly from the text itself, so that
    /// many mutants get past the parser.
    fn mutate(&mut self, text: &str) -> String {
        let by_line = self.0.random_bool(0.3);
        let ends_piece =
            |character: char| if by_line { character == '\n' } else { !character.is_alphanumeric() };
        let mut pieces = text.split_inclusive(ends_piece).chain([""]).collect_vec();
        let splinters = SPLINTERS.split(' ').collect_vec();
        let source = if self.0.random_bool(0.3) { &splinters } else { &pieces };
        let new = *self.pick(source);
        let at = self.0.random_range(0..pieces.len());
        match self.0.random_range(0..3) {
            0 => pieces[at] = "",
            1 => pieces[at] = new,
            _ => pieces.insert(at, new),
        }
        pieces.concat()
    }

    fn exercise(&mut self, file: &ScenarioFile) -> Result<(), Diagnostic> {
        let scenario = file.scenario(&Overrides::default())?.at_check_scope();
        let Ok(experiment) = Experiment::stepwise(&scenario, self.pick(&scenario.strategies))? else {
            return Ok(());
        };
        let entries = (0..6).map(|_| {
            let request = self.0.random_range(0..scenario.requests.len());
            crate::runtime::Label { kind: request, number: self.0.random_range(1..=2) }.name(&experiment)
        });
        let mut schedule = entries.collect_vec().join(",");
        if self.0.random_bool(0.5) {
            schedule = self.mutate(&schedule);
        }
        replay::run(&experiment, &Schedule::parse(&schedule, scenario.dialect)?, 1).map(drop)
    }
}

/// Without their expectations, which are most of the text and run nothing.
fn scenarios_in(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let read =
        |path| fs::read_to_string(path).unwrap().split("[expect.").take(1).map(str::to_owned).collect();
    paths.flat_map(|path| if path.is_dir() { scenarios_in(&path) } else { read(path) }).collect()
}

#[test]
fn mutants_get_an_answer_or_an_error() {
    let seconds = env::var("RACELAB_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let originals = scenarios_in(Path::new("scenarios"));
    let (mut cases, mut replayed, mut panicked) = (0, 0, Vec::new());
    for seed in (0..).take_while(|&seed| seed < QUICK_CASES || Instant::now() < deadline) {
        let mut mutator = Mutator(Xoshiro256PlusPlus::seed_from_u64(seed));
        let original = mutator.pick(&originals);
        let text = mutator.mutate(original);
        let outcome = catch_unwind(|| {
            let file = ScenarioFile::from_text("mutant.toml", &text);
            let mut mutator = Mutator(Xoshiro256PlusPlus::seed_from_u64(!seed));
            mutator.exercise(&file).map_err(|error| file.sources().render(&error))
        });
        cases += 1;
        match outcome {
            Ok(result) => replayed += u64::from(result.is_ok()),
            Err(_) => panicked.push(format!("# seed {seed}\n{text}")),
        }
    }
    println!("{cases} mutants, of which {replayed} ran to the end");
    assert!(panicked.is_empty(), "{}", panicked.join("\n"));
    assert!(replayed > cases / 50, "only {replayed} of {cases} mutants ran");
}
