//! How a job would run at a site that is open to it.

use crate::Span;
use crate::model::order::Place;
use crate::model::request::Request;
use crate::model::schedule::Route;
use crate::planning::fit::Size;
use crate::sites::pace::Pace;

/// How a job would run at a site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub place: Place,
    pub route: Route,
    /// What one task is charged for.
    pub size: Size,
    /// The time limit that one task is expected to get.
    pub limit: Span,
    /// Whether Feira's model says that the engine will not start the job. The engine has the last
    /// word on a batch script.
    pub is_doubted: bool,
    /// Whether the site does not trust the job's user.
    pub is_lent: bool,
    pub pace: Pace,
}

impl Access {
    /// The most time that a job can pay for at the site: one setup, and each try of each task.
    pub(crate) fn most_paid_time(self, request: &Request) -> Span {
        self.pace.paid_setup() + request.over_all_tries(self.limit * request.task_count())
    }
}
