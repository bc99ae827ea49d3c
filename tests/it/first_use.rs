//! What a newcomer meets: built-in scenarios, the starter file, the schema, the library and the docs.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use racelab::Lab;
use racelab::scenario::{JSON_SCHEMA, Scenario, built_in};
use rayon::prelude::*;
use serde_json::Value;

use crate::cli::{COUNTER, Folder};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn a_built_in_name_stands_for_a_file_unless_there_is_one() {
    let folder = Folder::with(COUNTER);
    assert_eq!(folder.json("run double_submit --engine sim")["scenario"], "Double submit");
    folder.write("double_submit", COUNTER);
    assert_eq!(folder.json("run double_submit")["scenario"], "Counter");
    assert!(built_in::all().iter().map(|(name, _)| name).all_unique());
}

#[test]
fn the_catalogue_is_what_list_prints() {
    let catalogue = fs::read_to_string(Path::new(ROOT).join("docs/catalogue.md")).unwrap();
    let missing = built_in::all()
        .into_iter()
        .filter(|(name, _)| !catalogue.contains(&format!("| {name} |")))
        .map(|(name, _)| name);
    assert_eq!(missing.collect_vec(), [""; 0], "add the rows of `racelab list --format markdown`");
}

#[test]
fn the_starter_runs_and_never_overwrites() {
    let folder = Folder::with(COUNTER);
    folder.output("new shop");
    folder.output("test shop.toml");
    assert_eq!(folder.racelab("new a").code, 4);
    assert_eq!(folder.read("a.toml"), COUNTER);
}

#[test]
fn every_command_has_examples_a_manual_page_and_completions() {
    let folder = Folder::with("");
    let completions = folder.output("completions bash");
    folder.output("man .");
    for command in
        "run check replay test sweep advise show play calibrate list new schema completions man".split(' ')
    {
        assert!(folder.output(&format!("{command} --help")).contains("Examples:"), "{command}");
        assert!(folder.read(&format!("racelab-{command}.1")).contains(".SH"), "{command}");
        assert!(completions.contains(command), "{command}");
    }
}

/// The dotted path of each key that a schema names, with `x` for the names that users choose.
fn keys(schema: &Value, root: &Value, path: &str) -> Vec<String> {
    let schema = schema["$ref"].as_str().map_or(schema, |reference| root.pointer(&reference[1..]).unwrap());
    let named =
        schema["properties"].as_object().into_iter().flatten().map(|(key, inner)| (key.as_str(), inner));
    let chosen = Some(("x", &schema["additionalProperties"])).filter(|(_, inner)| inner.is_object());
    let below = named.chain(chosen).flat_map(|(key, inner)| keys(inner, root, &format!("{path}.{key}")));
    below.chain(path.strip_prefix('.').map(str::to_owned)).collect()
}

#[test]
fn the_schema_and_the_reader_know_the_same_keys() {
    let schema: Value = serde_json::from_str(JSON_SCHEMA).unwrap();
    let known = keys(&schema, &schema, "");
    for key in known.iter().filter(|key| {
        !key.starts_with("request.x.script") && key.as_str() != "request.x" && key.as_str() != "request"
    }) {
        let error = Scenario::parse(&format!("request.x.script = 'RETURN'\n{key} = 1")).err();
        assert!(!error.is_some_and(|error| error.message.starts_with("unknown key")), "{key}");
    }
    fn assert_known(table: &dyn toml_edit::TableLike, path: &str, known: &[String]) {
        for (key, item) in table.iter().filter(|(key, _)| *key != "expect") {
            let found =
                [key, "x"].map(|key| format!("{path}{key}")).into_iter().find(|path| known.contains(path));
            let found = found.unwrap_or_else(|| panic!("the schema lacks {path}{key}"));
            item.as_table_like()
                .into_iter()
                .for_each(|inner| assert_known(inner, &format!("{found}."), known));
        }
    }
    for (_, text) in built_in::all() {
        assert_known(text.parse::<toml_edit::DocumentMut>().unwrap().as_table(), "", &known);
    }
}

#[test]
#[should_panic(expected = "This is a lost update")]
fn the_library_shows_why_a_strategy_is_not_safe() {
    let lab = Lab::from_text(COUNTER);
    lab.assert_safe("occ");
    lab.assert_safe("naive");
}

/// Runs each `racelab` line of a page's `sh` blocks, in a folder that has the shipped scenarios and
/// the page's own. A `toml` block that starts with `# name.toml` is added to that file.
#[test]
fn the_commands_in_the_docs_work() {
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .chain([Path::new(ROOT).join("README.md")])
        .filter(|page| page.extension().unwrap() == "md")
        .collect_vec();
    pages.par_iter().for_each(|page| {
        let (text, folder) = (fs::read_to_string(page).unwrap(), Folder::with(""));
        for (language, block) in
            text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
        {
            let name = block
                .lines()
                .next()
                .and_then(|first| first.strip_prefix("# "))
                .filter(|name| name.ends_with(".toml"));
            if let ("toml", Some(name)) = (language, name) {
                folder
                    .write(name, fs::read_to_string(folder.0.path().join(name)).unwrap_or_default() + block);
            }
            let commands =
                block.lines().filter(|_| language == "sh").filter_map(|line| line.strip_prefix("racelab "));
            // These need a server or a terminal, or take long, and have tests of their own.
            for command in commands.filter(|line| {
                ["--db", "play ", "test scenarios", "calibrate", "|", ">"]
                    .iter()
                    .all(|word| !line.contains(word))
            }) {
                let words = shell_words::split(command)
                    .unwrap()
                    .into_iter()
                    .map(|word| word.replace("scenarios/", &format!("{ROOT}/scenarios/")));
                let ended = folder.command("").args(words).output().unwrap();
                let can_fail = command.starts_with("check");
                assert!(
                    ended.status.success() || (can_fail && ended.status.code() == Some(1)),
                    "{page:?}: {command}\n{}",
                    String::from_utf8_lossy(&ended.stderr)
                );
            }
        }
    });
}
