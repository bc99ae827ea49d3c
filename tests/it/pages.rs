//! `--html`. The test that needs Chromium is ignored unless asked for.

use std::process::Command;

use crate::cli::{COUNTER, Folder};

#[test]
fn each_command_writes_one_page_that_needs_no_network() {
    let folder = Folder::with(COUNTER);
    let commands = [
        ("run a.toml", "Where the time of all requests went"),
        ("check a.toml", "timeline"),
        ("replay a.toml", "timeline"),
        ("sweep a.toml --vary workers=1,2", "<polyline"),
        ("advise a.toml", "Requests per second"),
    ];
    for (command, expected) in commands {
        folder.racelab(&format!("{command} --html page.html"));
        let page = folder.read("page.html");
        let body = page.split_once("<body>").unwrap().1.split_once("<script>").unwrap().0;
        assert!(body.contains(expected) && body.contains("<ins>+ BEGIN;"), "{command}");
        assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("url("), "{command}");
    }
}

#[test]
fn markup_stays_text() {
    let scenario = COUNTER.replace("\"Counter\"", "'<img>'").replace("thank-you mail", "</pre><img>");
    let folder = Folder::with(&scenario);
    folder.racelab("check a.toml --html page.html");
    let page = folder.read("page.html");
    assert!(page.contains("&lt;/pre&gt;&lt;img&gt;") && !page.contains("<img"));
}

#[test]
fn a_page_that_cannot_be_written_is_refused_first() {
    let ended = Folder::with(COUNTER).racelab("run a.toml --html missing/page.html");
    assert_eq!((ended.code, ended.stdout.as_str()), (4, ""));
}

#[test]
#[ignore = "needs chromium on the PATH"]
fn a_timeline_can_be_stepped_through_in_a_browser() {
    let folder = Folder::with(COUNTER);
    folder.racelab("check a.toml -s naive --html page.html");
    let clicks = "<script>const [start, , next] = document.querySelectorAll('button'); start.click(); next.click(); next.click()</script>";
    folder.write("page.html", folder.read("page.html") + clicks);
    let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
    let mut chromium = Command::new("chromium");
    chromium.args(
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
            .split(' '),
    );
    chromium.args(is_root.then_some("--no-sandbox")).args([
        "--user-data-dir=profile",
        "--dump-dom",
        "page.html",
    ]);
    let page = String::from_utf8(chromium.current_dir(folder.0.path()).output().unwrap().stdout).unwrap();
    // Two workers take four steps each, and two of those are shown.
    assert_eq!(page.matches("<tr class=\"later\">").count(), 6);
}
