//! A form that keeps what was typed, and says of each field what is wrong with it.

use std::collections::BTreeMap;
use std::fmt::Display;

use axum::http::StatusCode;
use maud::{Markup, html};

use super::query::Query;

#[derive(Clone)]
pub struct Form {
    pub typed: Query,
    faults: BTreeMap<&'static str, String>,
}

impl Form {
    pub fn new(typed: Query) -> Self {
        Self {
            typed,
            faults: BTreeMap::new(),
        }
    }

    /// Reads a field, and gives None for one that is empty or at fault.
    pub fn read<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let parsed = Some(self.typed.text(name).trim())
            .filter(|text| !text.is_empty())
            .map(parse)?;
        parsed.map_err(|fault| self.blame(name, fault)).ok()
    }

    pub fn blame(&mut self, name: &'static str, fault: impl Display) {
        self.faults.insert(name, fault.to_string());
    }

    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
    }

    pub fn status(&self) -> StatusCode {
        if self.is_sound() {
            StatusCode::OK
        } else {
            StatusCode::BAD_REQUEST
        }
    }

    pub fn input(&self, name: &str, label: &str, example: &str) -> Markup {
        let (invalid, fault) = self.marks(name);
        let input = html! {
            input id=(name) name=(name) value=(self.typed.text(name)) placeholder=(example) aria-invalid=[invalid] aria-describedby=[fault] autocomplete="off";
        };
        self.field(name, label, &input)
    }

    pub fn text_area(&self, name: &str, label: &str, example: &str) -> Markup {
        let (invalid, fault) = self.marks(name);
        // A browser drops the first line end.
        let area = html! {
            textarea id=(name) name=(name) rows="3" placeholder=(example) aria-invalid=[invalid] aria-describedby=[fault] spellcheck="false" {
                "\n" (self.typed.text(name))
            }
        };
        self.field(name, label, &area)
    }

    pub fn select<'a>(
        &self,
        name: &str,
        label: &str,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Markup {
        let select = html! {
            select id=(name) name=(name) {
                @for (value, text) in options { option value=(value) selected[self.typed.text(name) == value] { (text) } }
            }
        };
        self.field(name, label, &select)
    }

    fn marks(&self, name: &str) -> (Option<&str>, Option<String>) {
        self.faults
            .get(name)
            .map(|_| ("true", format!("{name}-fault")))
            .unzip()
    }

    fn field(&self, name: &str, label: &str, control: &Markup) -> Markup {
        html! {
            div class=(format!("field {name}")) {
                label for=(name) { (label) }
                (control)
                @if let Some(fault) = self.faults.get(name) {
                    p.fault id=(format!("{name}-fault")) role="alert" { (label) ": " (super::layout::words(fault)) }
                }
            }
        }
    }
}
