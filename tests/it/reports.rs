//! The bug reports in scenarios/reports, and the schedules in their first lines.

use std::fs;

use crate::cli::Folder;

#[test]
fn each_quoted_schedule_breaks() {
    let mut replayed = 0;
    for entry in fs::read_dir("scenarios/reports").unwrap() {
        let path = entry.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let comments = text.lines().take_while(|line| line.starts_with('#'));
        for (_, flags) in comments.filter_map(|line| line.split_once(" with: ")) {
            let strategy = if flags.starts_with("-s ") { "" } else { "-s naive" };
            let report = Folder::with(&text).json(&format!("replay a.toml {strategy} {flags}"));
            assert_eq!(report["results"][0]["verdict"], "broken", "{}: {flags}", path.display());
            replayed += 1;
        }
    }
    assert!(replayed >= 24, "only {replayed} schedules were found");
}
