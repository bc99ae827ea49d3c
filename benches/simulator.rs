//! Requests per second of the simulator on the counter, under each strategy.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use racelab::Lab;

/// The allocator that the program uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn counter(criterion: &mut Criterion) {
    let lab = Lab::from_text(include_str!("models/counter.toml")).set("workers", 64).set("repeat", 200);
    let mut group = criterion.benchmark_group("counter");
    for strategy in lab.strategies().expect("the model is valid") {
        let run = || lab.run(&strategy, 1).expect("the load runs");
        group.throughput(Throughput::Elements(run().requests));
        group.bench_function(&strategy, |bencher| bencher.iter(run));
    }
    group.finish();
}

criterion_group!(benches, counter);
criterion_main!(benches);
