//! What all commands share, and a folder to run them in.

use std::fs;
use std::process::{Command, Stdio};

use insta::assert_snapshot;
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

/// Two workers read 0 and both write 1. Nothing but the sleep takes time, so each figure is plain arithmetic.
pub const COUNTER: &str = r#"title = "Counter"
setup = """
CREATE TABLE counter (id INT PRIMARY KEY, n INT NOT NULL);
INSERT INTO counter VALUES (1, 0);
"""

[database]
latency = 0
statement = 0
commit = 0
deadlock_check = 0

[request.add]
script = """
SELECT n FROM counter WHERE id = 1;
SLEEP 100ms;
UPDATE counter SET n = :n + 1 WHERE id = 1;
EFFECT 'thank-you mail';
"""

[invariant.all_counted]
assert = "(SELECT n FROM counter) = :workers"
"#;

pub struct Folder(pub TempDir);

pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    /// A folder that holds `a.toml`.
    pub fn with(scenario: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("a.toml", scenario);
        folder
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_racelab"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command.env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR").env_remove("RACELAB_DB");
        // Tests that run under nohup would pass its deafness to SIGHUP on.
        #[cfg(unix)]
        {
            use nix::sys::signal::{SigHandler, Signal, signal};
            use std::os::unix::process::CommandExt;
            // SAFETY: `signal` may be called between fork and exec, and installs no handler.
            unsafe { command.pre_exec(|| Ok(signal(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?)) };
        }
        command
    }

    pub fn racelab(&self, arguments: &str) -> Ended {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The standard output of a command that must succeed in silence.
    pub fn output(&self, arguments: &str) -> String {
        let ended = self.racelab(arguments);
        assert_eq!((ended.code, ended.stderr.as_str()), (0, ""), "{}", ended.stdout);
        ended.stdout
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{arguments} --format json"))).unwrap()
    }

    /// A command with all that it printed and its exit code.
    pub fn transcript(&self, arguments: &str) -> String {
        let Ended { code, stdout, stderr } = self.racelab(arguments);
        format!("$ racelab {arguments}\n{stderr}{stdout}[exit {code}]\n")
    }
}

#[test]
fn bad_flags() {
    let folder = Folder::with(COUNTER);
    let flags = ["-w 0", "--engine real", "--speed 0", "--set think", "--isolation read-comitted", "-s ocx"];
    assert_snapshot!(flags.iter().map(|flag| folder.transcript(&format!("run a.toml {flag}"))).join("\n"));
}

#[test]
#[cfg(unix)]
fn files_that_cannot_be_used() {
    let folder = Folder::with(&format!("setup_file = 'gone.sql'\n{COUNTER}"));
    folder.write("empty/notes.txt", "");
    folder.write("latin.toml", b"\ntitle = 'caf\xe9'");
    folder.write("huge.toml", vec![b'#'; (16 << 20) + 1]);
    let commands = [
        "run gone.toml",
        "run empty",
        "run a.toml",
        "run latin.toml",
        "run huge.toml",
        "test empty",
        "test a.toml --junit gone/report.xml",
        "test latin.toml --junit a.toml",
    ];
    assert_snapshot!(commands.iter().map(|command| folder.transcript(command)).join("\n"));
}

#[test]
#[cfg(unix)]
fn no_report_replaces_an_input() {
    let scenario =
        format!("setup_file = 'main.sql'\ndatabases.other.setup_file = 'sql/other.sql'\n{COUNTER}");
    let folder = Folder::with(&scenario);
    let inputs = [("a.toml", &*scenario), ("main.sql", "-- main"), ("sql/other.sql", "-- other")];
    inputs.iter().for_each(|(name, text)| folder.write(name, text));
    folder.write("incomplete.toml", "setup_file = 'gone.sql'\ndatabases.b.setup_file = 'main.sql'");
    let path = |name| folder.0.path().join(name);
    std::os::unix::fs::symlink("a.toml", path("soft.html")).unwrap();
    fs::hard_link(path("sql/other.sql"), path("hard.html")).unwrap();

    let commands = ["run", "check", "replay", "show", "advise", "sweep --vary workers=1,2", "test"];
    let commands = commands.iter().map(|command| format!("{command} a.toml --html"));
    let commands = commands.chain(["test . --junit".to_owned()]);
    let all = commands.cartesian_product(["main.sql", "sql/../sql/other.sql", "soft.html", "hard.html"]);
    for (command, report) in all.chain([("test incomplete.toml --junit".to_owned(), "main.sql")]) {
        let ended = folder.racelab(&format!("{command} {report}"));
        assert!(ended.code == 2 && ended.stderr.contains("would replace"), "{command}: {}", ended.stderr);
    }
    inputs.iter().for_each(|(name, text)| assert_eq!(folder.read(name), *text));

    folder.write("old.html", "an earlier report");
    folder.output("show a.toml --html old.html");
    assert!(folder.read("old.html").contains("<html"));
}

#[test]
fn every_help_has_examples() {
    for command in ["", "run", "test", "show"] {
        let help = Folder::with("").output(&format!("{command} --help"));
        assert!(help.contains(&format!("Examples:\n  racelab {command}")), "{help}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        Folder::with(COUNTER).command("run a.toml").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn colour_is_for_those_who_want_it() {
    let folder = Folder::with(COUNTER);
    let has_colour = |variables: &[&str]| {
        let output = folder.command("run a.toml").envs(variables.iter().map(|name| (name, "1"))).output();
        output.unwrap().stdout.contains(&0x1b)
    };
    assert!(!has_colour(&[]));
    assert!(has_colour(&["CLICOLOR_FORCE"]));
    assert!(!has_colour(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn a_title_stays_text_in_every_format() {
    let folder = Folder::with(&COUNTER.replace("Counter", r"<b>a|b</b> \u001b]0;x\u0007 \u009b2J"));
    for format in ["table", "json", "markdown"] {
        let output =
            folder.command(&format!("run a.toml --format {format}")).env("CLICOLOR_FORCE", "1").output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(
            text.contains("2J") && !text.contains("\u{1b}]") && !text.contains(['\u{7}', '\u{9b}']),
            "{text}"
        );
    }
    assert_eq!(folder.json("run a.toml")["scenario"], "<b>a|b</b> \u{1b}]0;x\u{7} \u{9b}2J");
    assert!(folder.output("run a.toml --format markdown").starts_with(r"### &lt;b&gt;a\|b&lt;/b&gt;"));
}
