//! A temporary folder and the programs that run in it, none of which outlives racelab.

use std::fs::{self, Permissions};
use std::io::{self, PipeWriter, Read};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tempfile::{NamedTempFile, TempDir};

/// The servers refuse to run as root. This user, unlike theirs, owns no data.
pub const STAND_IN: &str = "nobody";

/// Variables that would point a server's programs at the user's own server.
const FOREIGN_VARIABLES: [&str; 3] = ["PG", "MYSQL", "MARIADB"];

pub struct Keeper {
    /// It runs `keeper.sh`. Its process group is not the terminal's, so Ctrl-C reaches racelab alone.
    shell: Child,
    /// The shell waits until every copy of this is closed.
    presence: Option<PipeWriter>,
    /// The latest program, and what it has written to its standard error.
    program: Option<(Child, NamedTempFile)>,
    stand_in: Option<User>,
    folder: TempDir,
}

impl Keeper {
    /// `signal` ends the programs. The shell must be able to ignore it. The folder starts with `files`.
    pub fn new(signal: Signal, files: &[(&str, String)]) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("racelab-").permissions(private).tempdir()?;
        let no_stand_in = || io::Error::other(format!("there is no user `{STAND_IN}` to run it as"));
        let stand_in = match Uid::effective().is_root() {
            true => Some(User::from_name(STAND_IN)?.ok_or_else(no_stand_in)?),
            false => None,
        };
        let (absence, presence) = io::pipe()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", include_str!("keeper.sh"), "keeper"])
            .arg(folder.path())
            .arg(signal.as_str().trim_start_matches("SIG"))
            // The user's PATH may name nothing but the server's programs.
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(absence)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let keeper = Self { shell, presence: Some(presence), program: None, stand_in, folder };
        for (name, text) in files {
            let path = keeper.folder().join(name);
            fs::write(&path, text)?;
            keeper.hand_over(&path)?;
        }
        keeper.hand_over(keeper.folder())?;
        Ok(keeper)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn has_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        let Some(user) = &self.stand_in else { return Ok(()) };
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
    }

    /// Starts a program in the folder, once the one before it has ended.
    pub fn spawn(&mut self, mut command: Command) -> io::Result<()> {
        for (name, _) in std::env::vars_os() {
            if FOREIGN_VARIABLES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(name);
            }
        }
        if let Some(user) = &self.stand_in {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        let log = NamedTempFile::new_in(self.folder())?;
        command
            .current_dir(self.folder())
            .env("TMPDIR", self.folder())
            .envs([("LC_ALL", "C"), ("TZ", "UTC")])
            .stdin(Stdio::null())
            .stdout(self.presence.as_ref().expect("the keeper has not stopped").try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .process_group(self.shell.id() as i32);
        self.program = Some((command.spawn()?, log));
        Ok(())
    }

    /// How the latest program has ended, if it has, and its log.
    pub fn look(&mut self) -> io::Result<(Option<ExitStatus>, String)> {
        let (program, log) = self.program.as_mut().expect("a program has been started");
        let (status, mut bytes) = (program.try_wait()?, Vec::new());
        log.reopen()?.read_to_end(&mut bytes)?;
        Ok((status, String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Returns when the programs and the folder are gone.
    pub fn stop(&mut self) {
        self.presence = None;
        // Waiting closes the shell's standard input.
        self.shell.wait().ok();
        if let Some((program, _)) = &mut self.program {
            // It still runs only if someone has killed the shell.
            program.kill().and_then(|()| program.wait()).ok();
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop();
    }
}
