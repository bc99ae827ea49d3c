//! A report as one HTML file that needs no network. maud escapes all text.

mod plots;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use similar::{ChangeTag, TextDiff};

use super::{Block, Report, Table, Tone};
use crate::source::printable;

/// One strategy's SQL, beside what it was derived from.
pub struct Listing {
    pub strategy: String,
    pub naive: String,
    pub rewritten: String,
}

pub fn render(report: &Report, description: &str, listings: &[Listing]) -> String {
    let title =
        printable(report.context.get("scenario").and_then(|title| title.as_str()).unwrap_or("racelab"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                p.lead { (printable(description)) }
                // The terminal's charts have better versions below.
                @for block in report.blocks.iter().filter(|block| !matches!(block, Block::Chart(_))) { (self::block(block)) }
                (plots::all(report))
                @if !listings.is_empty() { h2 { "Each strategy's SQL, against naive" } }
                @for listing in listings { (difference(listing)) }
                script { (PreEscaped(include_str!("timeline.js"))) }
            }
        }
    };
    page.into_string()
}

fn block(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Heading(text) => h2 { (printable(text)) },
            Block::Sentences(text) => p { (printable(text)) },
            Block::Code(_, text) | Block::Chart(text) => pre { (printable(text)) },
            Block::Table(content) => (table(content)),
        }
    }
}

fn table(content: &Table) -> Markup {
    let tone = |tone| match tone {
        Tone::Plain => "",
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    };
    html! {
        div.scroll.timeline[content.is_timeline] {
            table {
                thead { tr { @for column in &content.columns { th.number[column.is_numeric] { (printable(&column.title)) } } } }
                tbody {
                    @for row in &content.rows {
                        tr {
                            @for (cell, column) in row.iter().zip(&content.columns) {
                                td.(tone(cell.tone)).number[column.is_numeric] { (printable(&cell.text)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn difference(Listing { strategy, naive, rewritten }: &Listing) -> Markup {
    html! {
        details open[naive != rewritten] {
            summary { (printable(strategy)) @if naive == rewritten { ": the script as written" } }
            pre {
                @for change in TextDiff::from_lines(naive, rewritten).iter_all_changes() {
                    @let line = printable(change.value());
                    @match change.tag() {
                        ChangeTag::Insert => ins { "+ " (line) },
                        ChangeTag::Delete => del { "− " (line) },
                        ChangeTag::Equal => span { "  " (line) },
                    }
                }
            }
        }
    }
}
