//! Mistakes that show only while a scenario runs, with the message that each gets.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::cli::{COUNTER, Folder};

#[test]
fn in_a_schedule() {
    let folder = Folder::with(COUNTER);
    let schedules = [
        "ad.1",
        "add.3",
        "add.1!crush",
        "add.1!crash!pause",
        "add.1!timeout",
        "add.1(seat=2",
        "add.1(seat)",
        "add.1(seat=2)",
        "add.1(random=now())",
        "add.1,add.1,add.1,add.1,add.1",
    ];
    let transcript = |schedule| folder.transcript(&format!("replay a.toml -s naive --schedule {schedule}"));
    assert_snapshot!(schedules.into_iter().map(transcript).join("\n"));
}

#[test]
fn in_a_script() {
    let statements = [
        "LET share = 1 / :n;",
        "SELECT CAST('many' AS INT);",
        "UPDATE counter SET n = 2147483647 + :n + 1;",
        "UPDATE counter SET n = NULL;",
        "INSERT INTO counter VALUES (1, 0);",
        "SELECT * FROM generate_series(1, 1000000000);",
    ];
    let explanation = |statement| {
        let folder = Folder::with(&COUNTER.replace("SLEEP 100ms;", statement));
        let transcript = folder.transcript("run a.toml -s naive -w 1");
        transcript
            .lines()
            .skip_while(|line| !line.starts_with("naive:") && !line.starts_with("error"))
            .join("\n")
    };
    assert_snapshot!(statements.into_iter().map(explanation).join("\n\n"));
}
