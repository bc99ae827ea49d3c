//! A server of racelab's own, started from the installed programs in a temporary folder.

mod keeper;
mod programs;
mod recipe;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{Durability, Error, Product, Result};
use crate::source::printable;
use keeper::{Keeper, STAND_IN};
use programs::Programs;
use recipe::Recipe;

const LONGEST_START: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

/// Another process may take a free port before the server does.
const PORTS_TO_TRY: usize = 5;

const LOG_LINES_SHOWN: usize = 10;

pub struct Throwaway {
    pub port: u16,
    pub password: String,
    keeper: Mutex<Keeper>,
}

impl Throwaway {
    pub fn is_installed(product: Product) -> bool {
        Programs::find(product).is_ok()
    }

    pub fn start(product: Product, durability: Durability) -> Result<Self> {
        let recipe = Recipe { product, programs: Programs::find(product)?, durability };
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).expect("the system has a source of randomness");
        let password = hex::encode(secret);
        let failure = |cause, cure: &str| Error::unusable(format!("cannot start {product}: {cause}"), cure);
        let mut keeper = Keeper::new(recipe.signal(), &[recipe.password_file(&password)])
            .map_err(|error| failure(error.to_string(), "set TMPDIR to a folder that you can write to"))?;
        match launch(&recipe, &mut keeper) {
            Ok(port) => Ok(Self { port, password, keeper: Mutex::new(keeper) }),
            Err(error) => {
                let cause = error.to_string().replace(&password, "…");
                let cure = match keeper.has_stand_in() && cause.contains("Permission denied") {
                    true => &format!(
                        "under root the server runs as `{STAND_IN}`, who must be able to reach {} and {}; \
                         move them, or run racelab as another user",
                        recipe.programs.server.display(),
                        std::env::temp_dir().display()
                    ),
                    false => "put another installation first on the PATH, or give `--db` a server's URL",
                };
                Err(failure(cause, cure))
            }
        }
    }

    /// Removes the server now, as dropping it would.
    pub fn stop(&self) {
        self.keeper.lock().expect("stopping does not panic").stop();
    }
}

/// Returns the port.
fn launch(recipe: &Recipe, keeper: &mut Keeper) -> io::Result<u16> {
    let folder = keeper.folder().to_owned();
    run(keeper, recipe.initialize(&folder), |status, _| status.is_some_and(|status| status.success()))?;
    let mut serve = || {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        run(keeper, recipe.serve(&folder, port), |_, log| log.contains(recipe.ready_line())).map(|()| port)
    };
    for _ in 1..PORTS_TO_TRY {
        match serve() {
            Err(error) if error.to_string().contains("Address already in use") => {}
            other => return other,
        }
    }
    serve()
}

/// Starts a program, and waits until its exit status or its log says that it `is_ready`.
fn run(
    keeper: &mut Keeper,
    command: Command,
    is_ready: impl Fn(Option<ExitStatus>, &str) -> bool,
) -> io::Result<()> {
    let (program, start) = (command.get_program().display().to_string(), Instant::now());
    keeper.spawn(command).map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    loop {
        let (status, log) = keeper.look()?;
        let problem = match status {
            _ if is_ready(status, &log) => return Ok(()),
            Some(status) => format!("ended with {status}"),
            None if start.elapsed() > LONGEST_START => format!("is not ready after {LONGEST_START:?}"),
            None => {
                thread::sleep(POLL);
                continue;
            }
        };
        let last_lines =
            log.lines().tail(LOG_LINES_SHOWN).map(|line| format!("\n{}", printable(line))).join("");
        return Err(io::Error::other(format!("{program} {problem}{last_lines}")));
    }
}
