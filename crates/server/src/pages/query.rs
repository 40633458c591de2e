//! A page's parameters as they were typed, and links that differ from them in one.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use maud::{Markup, html};

use crate::operations::paging::{Paged, Part};

#[derive(Clone, Default)]
pub struct Query(BTreeMap<String, String>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::read(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

impl Query {
    pub fn read(encoded: &[u8]) -> Self {
        Self(
            form_urlencoded::parse(encoded)
                .take(100)
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// A parameter's value, or None if it is absent or is no such value.
    pub fn value<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).trim().parse().ok()
    }

    /// A link to the same page.
    pub fn with(&self, name: &str, value: impl ToString) -> String {
        let others = self
            .0
            .iter()
            .filter(|(other, value)| *other != name && !value.is_empty());
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(others)
                .append_pair(name, &value.to_string())
                .finish()
        )
    }

    /// The page of a list that the parameter `name` counts, from 0.
    pub fn page(&self, name: &str, size: usize) -> Part {
        Part::Page {
            number: self.value(name).unwrap_or(0),
            size,
        }
    }

    /// The links to the neighbours of such a page.
    pub fn pager<T>(&self, name: &str, size: usize, shown: &Paged<T>) -> Markup {
        let (page, end) = (shown.skipped / size, shown.skipped + shown.items.len());
        html! {
            @if shown.total > size {
                nav.pager aria-label="Pages" {
                    @if page > 0 { a href=(self.with(name, page - 1)) rel="prev" { "← Previous" } }
                    span { (shown.skipped + 1) " to " (end) " of " (shown.total) }
                    @if end < shown.total { a href=(self.with(name, page + 1)) rel="next" { "Next →" } }
                }
            }
        }
    }

    /// The items of such a page, and the links to its neighbours.
    pub fn paged<T>(
        &self,
        name: &str,
        size: usize,
        items: impl Iterator<Item = T> + Clone,
    ) -> (Vec<T>, Markup) {
        let shown = self.page(name, size).of(items);
        let pager = self.pager(name, size, &shown);
        (shown.items, pager)
    }

    /// The links of a list that runs from the newest to the oldest, and goes on `before` an id.
    pub fn older(&self, next: Option<u64>) -> Markup {
        html! {
            @if next.is_some() || self.value::<u64>("before").is_some() {
                nav.pager aria-label="Pages" {
                    @if self.value::<u64>("before").is_some() { a href=(self.with("before", "")) { "← Newest" } }
                    @if let Some(next) = next { a href=(self.with("before", next)) rel="next" { "Older →" } }
                }
            }
        }
    }

    /// Links that each set `name` to a value with a label. The first stands for none.
    pub fn choices<'a>(
        &self,
        name: &str,
        choices: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Markup {
        let mut fresh = self.clone();
        fresh.0.remove("before");
        html! {
            nav.choices aria-label=(name) {
                @for (index, (value, label)) in choices.into_iter().enumerate() {
                    @let is_chosen = self.text(name) == value || index == 0 && self.text(name).is_empty();
                    a href=(fresh.with(name, value)) aria-current=[is_chosen.then_some("true")] { (label) }
                }
            }
        }
    }
}
