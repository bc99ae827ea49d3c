//! The stated limits. Each is far above what users bring, and input past one is refused at once.

/// The size of a scenario file or a `setup_file`.
pub const FILE_BYTES: u64 = 16 << 20;

/// Workers of all request kinds together. Also the most cores, connections, admitted or batched requests.
pub const WORKERS: usize = 2_000_000;

/// Requests of one run: workers times `repeat`, over all request kinds.
pub const REQUESTS: u64 = 10_000_000_000;

/// Entries of one table of a scenario file, such as its requests or its parameters.
pub const TABLE_ENTRIES: usize = 1_000;

/// The slowest and the fastest `rate`, in arrivals per second.
pub const RATE: std::ops::RangeInclusive<f64> = 1e-6..=1e9;

/// The slowest and the fastest `--speed`.
pub const SPEED: std::ops::RangeInclusive<f64> = 1e-3..=1e9;

/// Seeds of one `run --trials`.
pub const TRIALS: u64 = 100_000;

/// Points of one `sweep`: the product of its axes' lengths.
pub const SWEEP_POINTS: usize = 2_000;

/// Rows of one table, and of any one result along the way.
pub const ROWS: usize = 3_000_000;

/// Rows that one attempt of a request, or one invariant, looks at, counting each time that a join comes back to one.
pub const ROWS_EXAMINED: u32 = 30_000_000;

/// Tables and subqueries that one statement reads, counting those behind a `WITH` query for each use of it.
pub const RELATIONS: usize = 10_000;

/// Times that one transaction reads a column of a row and writes it back.
pub const REWRITES: u32 = 5_000;

/// Instructions that the lost-update rule follows from a read to a write.
pub const RERUN_STEPS: u32 = 2_000;

/// Times that the lost-update rule follows a value round a circle of messages.
pub const FORWARDED_ROUNDS: usize = 4;

/// Instructions that a script may run without any SQL, `SLEEP`, `EFFECT` or `SEND`. Past it, the
/// request is `stuck`.
pub const LOCAL_STEPS: u32 = 10_000_000;

/// Steps of all workers together in which no request ends, while none of them is merely asleep.
/// Past it, the run is `stuck`.
pub const IDLE_STEPS: u64 = 2_000_000;

/// What each worker adds to that.
pub const IDLE_STEPS_PER_WORKER: u64 = 1_000;

/// Messages that may be under way at once, beyond two for each worker. Past it, the run is `stuck`.
pub const MESSAGES: usize = 200_000;

/// Messages that may follow from one another. Past it, the run is `stuck`.
pub const MESSAGE_HOPS: u32 = 100_000;

/// Threads of one strategy on the `threads` engine.
pub const THREADS: usize = 2_000;

/// Copies of an application: workers of all `http` and `command` requests together.
pub const COPIES: usize = 100;

/// Databases of one scenario.
pub const DATABASES: usize = 64;

/// Steps that `replay` takes by itself after the schedule's last entry, outside any `FOR EACH`. Past it, the
/// run is `stuck`.
pub const TIMELINE_STEPS: usize = 20_000;

/// The same inside `FOR EACH` loops. These do end, so a run past it is refused.
pub const LOOP_STEPS: usize = 500_000;

/// Workers of one `check`, `replay` or `play`.
pub const STEPWISE_WORKERS: usize = 250;

/// Requests that `check` runs one at a time to reach a state where a guard turns.
pub const REQUESTS_BEFORE_A_START: usize = 1_200;

/// Requests of one run whose serial orders it is compared with. Past it, `check` says `unknown`.
pub const SERIAL_REQUESTS: usize = 500;

/// Steps in one path of a search. Past it, the verdict is `unknown`.
pub const SEARCH_DEPTH: usize = 50_000;

/// Combinations of plans that one `check` tries. Past it, the verdict is `unknown`.
pub const PLAN_VARIANTS: usize = 64;
