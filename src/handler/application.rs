//! A request that the user's application serves, as a program: one statement in a loop, which stands for
//! whatever the application sends next.
//!
//! ```text
//! 0  the application's next step; the first starts the request
//! 1  SLEEP for `[app] delay`; reached only before the first write
//! 2  JUMP 0
//! ```

use super::{Ending, Interpreter, Program};
use crate::plan::Command;
use crate::scenario::application::Endpoint;
use crate::sql::Value;

/// What follows a step of an application's request.
pub enum Sequel {
    Step { text: String, is_delayed: bool },
    End { ending: Ending, body: String },
}

impl Program {
    pub fn goes_to_application(&self) -> bool {
        self.code[0].forms().any(|(_, form)| matches!(form.command, Command::Application))
    }
}

impl Interpreter {
    /// Takes the place of [`Interpreter::answer`], since the application has had the result.
    #[cold]
    pub fn follow(&mut self, program: &Program, sequel: Sequel) {
        let announcement = match sequel {
            Sequel::Step { text, is_delayed } => {
                self.address = usize::from(is_delayed);
                text
            }
            Sequel::End { ending, body } => {
                match ending {
                    Ending::Failed(failure) => self.give_up(program, failure),
                    other => self.ending = Some(other),
                }
                body
            }
        };
        self.variables[program.kept] = announcement.into();
    }

    /// The call that starts the request, with the values that the handler has.
    pub fn describe_call(&self, program: &Program, endpoint: &Endpoint) -> String {
        endpoint.call.target.describe(|name| {
            let variable = program.variables.iter().position(|known| known == name);
            let value = variable.map(|variable| &self.variables[variable]).or(program.constants.get(name));
            value.map_or_else(|| format!("{{{{{name}}}}}"), Value::to_string)
        })
    }

    /// The text of an application's next step or, at the end, of its response. `None` until it has started.
    pub fn announcement(&self, program: &Program) -> Option<&str> {
        let variable = self.variables.get(program.kept).filter(|_| program.goes_to_application());
        if let Value::Text(text) = variable? { Some(text) } else { None }
    }
}
