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
