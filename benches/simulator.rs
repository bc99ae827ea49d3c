//! Requests per second of the simulator on the counter, under each strategy and without its setup.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use racelab::engine::{Progress, sim};
use racelab::experiment::Experiment;
use racelab::scenario::{Overrides, ScenarioFile};

/// The allocator that the program uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn counter(criterion: &mut Criterion) {
    let file = ScenarioFile::from_text("counter.toml", include_str!("models/counter.toml"));
    let load = Overrides { workers: Some(64), repeat: Some(200), ..Overrides::default() };
    let scenario = file.scenario(&load).expect("the model is valid");
    let mut group = criterion.benchmark_group("counter");
    for strategy in &scenario.strategies {
        let experiment =
            Experiment::prepare(&scenario, strategy).expect("the setup runs").expect("the strategy applies");
        group.throughput(Throughput::Elements(experiment.requests()));
        group.bench_function(&strategy.name, |bencher| {
            bencher.iter(|| sim::run(&experiment, 1, &Progress::default()).expect("the load runs"));
        });
    }
    group.finish();
}

criterion_group!(benches, counter);
criterion_main!(benches);
