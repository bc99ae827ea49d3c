//! W closed-loop workers make R requests: read one of K rows, think 2 ms, write n+1.
//! Usage: event_loop strategy=naive|pessimistic|occ w=64 k=100 r=500000 [seed=1]
//!
//! Times are in ns. A statement's round trip is exponential with mean 1 ms; it takes
//! effect halfway. Delays with no effect between them are merged into one event.
use rand::{rngs::SmallRng, Rng, SeedableRng};
use rust_peers::arg;
use std::cmp::Reverse;
use std::collections::{binary_heap::PeekMut, BinaryHeap};

const THINK: u64 = 2_000_000;
const ID_BITS: u32 = 20; // an event is time << ID_BITS | worker
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    First,
    Read,
    Write,
    Commit,
    Finish,
}

#[derive(Clone, Default)]
struct Worker {
    step: Step,
    row: u32,
    seen: u32, // n only grows under occ, so it doubles as the version
    next: u32, // the next worker in the lock's FIFO queue
    start: u64,
    reply: u64, // second half of the statement in flight
}

#[derive(Clone)]
struct Row {
    n: u32,
    tail: u32, // the last worker holding or awaiting the lock
}

fn half_trip(rng: &mut SmallRng) -> u64 {
    (rng.sample::<f64, _>(rand_distr::Exp1) * 500_000.0) as u64
}

/// Reads the row; returns the delay until the write takes effect.
fn read(w: &mut Worker, row: &Row, rng: &mut SmallRng) -> u64 {
    let reply = w.reply;
    (w.seen, w.step, w.reply) = (row.n, Step::Write, half_trip(rng));
    reply + THINK + w.reply
}

fn event(time: u64, id: u32) -> Reverse<u64> {
    assert!(time >> (64 - ID_BITS) == 0, "virtual clock overflow");
    Reverse(time << ID_BITS | id as u64)
}

fn main() {
    let strategy: String = arg("strategy", "naive".into());
    let (locking, occ) = (strategy == "pessimistic", strategy == "occ");
    let (nw, k, r): (u32, u32, usize) = (arg("w", 64), arg("k", 100), arg("r", 500_000));
    assert!((locking || occ || strategy == "naive") && nw <= 1 << ID_BITS);
    let rng = &mut SmallRng::seed_from_u64(arg("seed", 1));

    let mut workers = vec![Worker::default(); nw as usize];
    let mut rows = vec![Row { n: 0, tail: NONE }; k as usize];
    let mut heap: BinaryHeap<_> = (0..nw).map(|id| event(0, id)).collect();
    let mut latencies = Vec::with_capacity(r);
    let (mut started, mut retries) = (0, 0u64);

    loop {
        let Some(mut top) = heap.peek_mut() else { break };
        let now = top.0 >> ID_BITS;
        let id = (top.0 & ((1 << ID_BITS) - 1)) as u32;
        let w = &mut workers[id as usize];
        let row = &mut rows[w.row as usize];
        let mut woken = NONE;
        let delay = match w.step {
            Step::First | Step::Finish => {
                if let Step::Finish = w.step {
                    latencies.push(now - w.start);
                }
                if started == r {
                    PeekMut::pop(top);
                    continue;
                }
                started += 1;
                (w.start, w.row, w.next) = (now, rng.random_range(0..k), NONE);
                (w.step, w.reply) = (Step::Read, half_trip(rng));
                w.reply + if locking { 2 * half_trip(rng) } else { 0 } // BEGIN
            }
            Step::Read => {
                let ahead = if locking { std::mem::replace(&mut row.tail, id) } else { NONE };
                if ahead != NONE {
                    workers[ahead as usize].next = id;
                    PeekMut::pop(top);
                    continue;
                }
                read(w, row, rng)
            }
            Step::Write if occ && row.n != w.seen => {
                retries += 1;
                w.step = Step::Read;
                std::mem::replace(&mut w.reply, half_trip(rng)) + w.reply
            }
            Step::Write if locking => {
                (row.n, w.step) = (w.seen + 1, Step::Commit);
                std::mem::replace(&mut w.reply, half_trip(rng)) + w.reply
            }
            Step::Write => {
                (row.n, w.step) = (w.seen + 1, Step::Finish);
                w.reply
            }
            Step::Commit => {
                (woken, w.step) = (w.next, Step::Finish);
                if woken == NONE {
                    row.tail = NONE;
                }
                w.reply
            }
        };
        *top = event(now + delay, id);
        drop(top);
        if woken != NONE {
            heap.push(event(now + read(&mut workers[woken as usize], row, rng), woken));
        }
    }

    assert_eq!(latencies.len(), r);
    let lost = r - rows.iter().map(|row| row.n as usize).sum::<usize>();
    let [p50, p99] = [50, 99].map(|p| *latencies.select_nth_unstable(r * p / 100).1 as f64 / 1e6);
    println!("lost={lost} retries={retries} p50_ms={p50:.2} p99_ms={p99:.2}");
}
