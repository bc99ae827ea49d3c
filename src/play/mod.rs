//! `play`: the user is the scheduler, in the terminal.

mod game;
pub mod on_server;
mod screen;

use std::io;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};

pub use game::Game;

use crate::scheduler::schedule::Mark;

/// Why a game was left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    Quit,
    Interrupt,
    NextStrategy,
    NextIsolation,
}

/// The keys that take an unusual step.
const MARK_KEYS: [(char, Mark); 10] = [
    ('p', Mark::Part),
    ('n', Mark::Begin),
    ('t', Mark::Timeout),
    ('c', Mark::Crash),
    ('z', Mark::Pause),
    ('b', Mark::ClockStep),
    ('x', Mark::Unreachable),
    ('X', Mark::UnreachableAfter),
    ('d', Mark::Drop),
    ('D', Mark::Duplicate),
];

fn leave(key: KeyEvent) -> Option<Leave> {
    match key.code {
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => Some(Leave::Interrupt),
        KeyCode::Char('q') | KeyCode::Esc => Some(Leave::Quit),
        KeyCode::Char('s') => Some(Leave::NextStrategy),
        KeyCode::Char('i') => Some(Leave::NextIsolation),
        _ => None,
    }
}

/// Plays until the user leaves. Any event redraws, a resize included.
pub fn play(terminal: &mut DefaultTerminal, game: &mut Game) -> io::Result<Leave> {
    loop {
        terminal.draw(|frame| screen::draw(frame, game))?;
        let Some(key) = event::read()?.as_key_press_event() else { continue };
        match key.code {
            _ if let Some(leave) = leave(key) => return Ok(leave),
            KeyCode::Char('u') | KeyCode::Backspace => game.undo(),
            KeyCode::Char('h') => game.hint(),
            KeyCode::Char('f') => game.follow_hint(),
            KeyCode::Char('r') => game.replicate(),
            KeyCode::Right | KeyCode::Tab => game.select_next(1),
            KeyCode::Left | KeyCode::BackTab => game.select_next(-1),
            KeyCode::Enter | KeyCode::Char(' ') => game.step(None),
            KeyCode::Char(digit @ '1'..='9') => game.step_lane(digit as usize - '1' as usize),
            KeyCode::Char(letter) => {
                MARK_KEYS
                    .iter()
                    .filter(|(key, _)| *key == letter)
                    .for_each(|&(_, mark)| game.step(Some(mark)));
            }
            _ => {}
        }
    }
}
