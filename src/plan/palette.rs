//! Colour, where a person is looking and has not asked for none.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal as _},
};

#[derive(Clone, Copy)]
pub enum Colour {
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
}

#[derive(Clone, Copy, Default)]
pub struct Palette {
    is_on: bool,
}

impl Palette {
    pub fn for_stdout() -> Self {
        let is_declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { is_on: io::stdout().is_terminal() && !is_declined }
    }

    /// Control characters are written out, so that no object's text can steer the terminal or forge a line.
    pub fn paint(self, colour: Colour, text: impl Display) -> String {
        let code = match colour {
            Colour::Bold => 1,
            Colour::Dim => 2,
            Colour::Red => 31,
            Colour::Green => 32,
            Colour::Yellow => 33,
        };
        let text = Self::plain(text);
        if self.is_on { format!("\x1b[{code}m{text}\x1b[0m") } else { text }
    }

    pub fn plain(text: impl Display) -> String {
        let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        text.to_string().chars().map(spell).collect()
    }
}
