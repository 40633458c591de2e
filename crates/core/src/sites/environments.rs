//! The environments that a site has built, and the time that it is allowed for one that it lacks.

use std::collections::BTreeSet;

use crate::model::request::Request;
use crate::model::setup::EnvironmentId;
use crate::sites::Sites;
use crate::sites::pace::Pace;
use crate::sites::site::Site;
use crate::{Account, SiteName, Span};

/// The most environments that are remembered of one site. Any other only gets time that it does
/// not need.
pub const MOST_ENVIRONMENTS: usize = 4096;

impl Site {
    /// The time that a job's setup may take here, which is none if the site has its environment.
    pub(crate) fn setup_time(&self, user: &Account, request: &Request) -> Span {
        let pace = Pace {
            slower_percent: self.kind().slower_percent(),
            ..Pace::default()
        };
        let lacking = request
            .setup
            .filter(|setup| !self.environments().contains(&setup.environment_of(user)));
        lacking.map_or(Span::ZERO, |setup| pace.stretch(setup.time))
    }

    pub(crate) fn environments(&self) -> &BTreeSet<EnvironmentId> {
        &self.profile.environments
    }
}

impl Sites {
    pub(crate) fn set_environments(&mut self, name: &SiteName, all: BTreeSet<EnvironmentId>) {
        self.edit_profile(name).environments = all;
    }
}
