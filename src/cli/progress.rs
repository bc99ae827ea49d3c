//! Progress bars on standard error, when that is a terminal.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner than this shows no bar at all.
const REFRESH: Duration = Duration::from_millis(100);

/// Does `work` under one bar for each label and total, asking `done` how far the bar at an index is.
pub fn with_bars<T>(
    totals: &[(&str, u64)],
    done: impl Fn(usize) -> u64 + Sync,
    work: impl FnOnce() -> T,
) -> T {
    let bar = |&(label, total): &(&str, u64)| ProgressBar::new(total).with_prefix(label.to_owned());
    show(totals.iter().map(bar), "{bar:30} {human_pos}/{human_len}", done, work)
}

/// Does `work` under a count of `things` whose total is not known.
pub fn with_counter<T>(
    label: &str,
    things: &str,
    done: impl Fn() -> u64 + Sync,
    work: impl FnOnce() -> T,
) -> T {
    let counter = ProgressBar::no_length().with_prefix(label.to_owned());
    show([counter].into_iter(), &format!("{{spinner}} {{human_pos}} {things}"), |_| done(), work)
}

fn show<T>(
    bars: impl Iterator<Item = ProgressBar>,
    gauge: &str,
    done: impl Fn(usize) -> u64 + Sync,
    work: impl FnOnce() -> T,
) -> T {
    let display = MultiProgress::new();
    if display.is_hidden() {
        return work();
    }
    let style = ProgressStyle::with_template(&format!(" {{prefix:16!}} {gauge} {{elapsed}}"))
        .expect("the template is valid");
    let bars: Vec<_> = bars
        .map(|bar| display.add(bar).with_style(style.clone()).with_finish(ProgressFinish::AndClear))
        .collect();
    let (bars, done) = (&bars, &done);
    thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                for (index, bar) in bars.iter().enumerate() {
                    bar.set_position(done(index));
                }
            }
        });
        work()
    })
}
