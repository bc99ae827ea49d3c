//! A program of the user's, which ends with all its children when it is dropped or racelab is gone.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use itertools::Itertools;

/// How much of a program's output is kept, and how much of that is shown.
const KEPT_BYTES: usize = 16 << 10;
const SHOWN_LINES: usize = 20;

/// What a shell exits with for a program that it cannot run, or cannot find.
pub const CANNOT_RUN: [i32; 2] = [126, 127];

pub struct Process {
    /// It runs `keeper.sh`. Its process group is not the terminal's, so Ctrl-C reaches racelab alone.
    keeper: Child,
    exit_code: Arc<OnceLock<i32>>,
    output: Arc<Mutex<VecDeque<u8>>>,
}

impl Process {
    /// `prepare` sets the folder and the environment. `on_exit` gets the exit code, on another thread.
    pub fn spawn(
        words: &[String],
        prepare: impl FnOnce(&mut Command),
        on_exit: impl FnOnce(i32) + Send + 'static,
    ) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", include_str!("keeper.sh"), "racelab"]).args(words);
        prepare(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        lead_a_tree(&mut command);
        let mut keeper = command.spawn()?;
        let (report, mut pipe) = keeper.stdout.take().zip(keeper.stderr.take()).expect("both are pipes");
        let process = Self { keeper, exit_code: Arc::default(), output: Arc::default() };

        let output = process.output.clone();
        thread::Builder::new().spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                let mut output = output.lock().expect("no reader has panicked");
                output.extend(&chunk[..length]);
                let excess = output.len().saturating_sub(KEPT_BYTES);
                output.drain(..excess);
            }
        })?;
        let exit_code = process.exit_code.clone();
        thread::Builder::new().spawn(move || {
            const KILLED: i32 = 137;
            let line = BufReader::new(report).lines().next().and_then(Result::ok);
            on_exit(*exit_code.get_or_init(|| line.and_then(|code| code.parse().ok()).unwrap_or(KILLED)));
        })?;
        Ok(process)
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.exit_code.get().copied()
    }

    /// The last lines that it has printed.
    pub fn last_output(&self) -> String {
        // The last words of a program that has just failed may still be in the pipe.
        thread::sleep(Duration::from_millis(100));
        let mut output = self.output.lock().expect("no reader has panicked");
        let text = String::from_utf8_lossy(output.make_contiguous());
        text.trim_end().lines().tail(SHOWN_LINES).join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the keeper's standard input.
        self.keeper.wait().ok();
    }
}

fn lead_a_tree(command: &mut Command) {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is one system call, which is safe between `fork` and `exec`.
    unsafe {
        let adopt_orphans = || Ok(nix::sys::prctl::set_child_subreaper(true)?);
        std::os::unix::process::CommandExt::pre_exec(command, adopt_orphans);
    }
}
