//! The lines of a script for PBS or Grid Engine. A site of that engine which trusts the submitter
//! is given them as they were written, and the request's other fields only forecast the result.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Span;
use crate::model::request::{Effect, Request, Shape};

/// A script's `#PBS` or `#$` lines, less those that Feira carries out itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct QsubLines {
    /// The driver of their engine: `pbs` or `gridengine`.
    pub driver: String,
    pub options: Vec<QsubOption>,
    /// What the lines come to. If the request asks for other sizes or another limit, the engine is
    /// given a translation of those instead.
    pub resources: Option<Shape>,
    #[serde(rename = "time_s")]
    pub time: Option<Span>,
}

/// One option of `qsub`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct QsubOption {
    /// The option and its values, as arguments: `["-l", "scratch=5G"]`.
    pub words: Vec<String>,
    pub sets: Option<Setting>,
    /// What it changes, if no other engine can be asked for it.
    pub effect: Option<Effect>,
}

/// The part of a request that an option says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Size,
    Time,
}

/// The same lines in an order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct QsubOrder {
    pub options: Vec<QsubOption>,
    /// Whether the lines say the job's sizes, and the limit of each task, as they are to be.
    pub say_the_sizes: bool,
    pub say_the_time: bool,
}

impl QsubLines {
    /// The options that only their own engine can carry out, each as it was written.
    pub fn own_options(&self) -> impl Iterator<Item = (String, Effect)> {
        self.options
            .iter()
            .filter_map(|option| Some((option.words.join(" "), option.effect?)))
    }

    pub fn say_the_sizes_of(&self, request: &Request) -> bool {
        request.sweep.is_none() && self.resources.as_ref() == Some(&request.resources)
    }

    /// Lines with no limit leave it to the engine, unless Feira sizes the job.
    pub(crate) fn for_an_order(&self, request: &Request) -> QsubOrder {
        let say_the_sizes = self.say_the_sizes_of(request);
        QsubOrder {
            options: self.options.clone(),
            say_the_sizes,
            say_the_time: self.time == request.time && (say_the_sizes || self.time.is_some()),
        }
    }
}

impl QsubOrder {
    /// Whether some option is one that only this engine can carry out.
    pub fn has_own_options(&self) -> bool {
        self.options.iter().any(|option| option.effect.is_some())
    }
}
