//! Every refusal, with the text under its caret.

use std::fmt::Write;

use crate::sql::Dialect;

use super::load;

/// Each line of `cases` is a setup that must be refused, after `schema` has run.
fn report(schema: &str, cases: &str, dialect: Dialect) -> String {
    let mut report = String::new();
    for case in cases.lines() {
        let sql = format!("{schema}\n{case}");
        let Err(error) = load(&sql, dialect) else { panic!("`{case}` is accepted") };
        let span = error.span.unwrap_or_else(|| panic!("`{case}` has no caret"));
        let before = sql[schema.len() + 1..span.start as usize].chars().count();
        let carets = "^".repeat(sql[span.start as usize..span.end as usize].chars().count());
        let help = error.help.map(|help| format!("help: {help}\n")).unwrap_or_default();
        writeln!(report, "{case}\n{:before$}{carets}\nerror: {}\n{help}", "", error.message).unwrap();
    }
    report
}

#[test]
fn postgres() {
    let schema = r#"CREATE TYPE mood AS ENUM ('sad', 'ok');
                    CREATE TABLE item (id serial PRIMARY KEY, n int, m mood CHECK (m <> 'sad'), g int GENERATED ALWAYS AS (n) STORED);
                    CREATE TABLE "Tag" (item int REFERENCES item);"#;
    insta::assert_snapshot!(report(schema, include_str!("refused.postgres.sql"), Dialect::Postgres));
}

#[test]
fn mysql() {
    let schema = "CREATE TABLE item (id int AUTO_INCREMENT PRIMARY KEY, n int);
                  CREATE TABLE tag (item int, FOREIGN KEY (item) REFERENCES item (id));";
    insta::assert_snapshot!(report(schema, include_str!("refused.mysql.sql"), Dialect::Mysql));
}
