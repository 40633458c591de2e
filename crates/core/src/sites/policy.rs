//! What a site's owner decides: its prices, and how much of it is lent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::planning::fit::Size;
use crate::{Account, Credits, Span};

/// How a site's price follows its load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pricing {
    #[default]
    Fixed,
    /// The price goes from the floor for an idle period to the ceiling for a full one.
    Demand,
}

/// A site's prices and bounds. In a change, what is absent stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Charter)]
pub struct SitePolicy {
    /// The price of a CPU-hour. It is 1 if absent.
    pub price: Option<Credits>,
    /// The price of a GiB-hour. It is 0 if absent.
    pub memory_price: Option<Credits>,
    /// The price of a GPU-hour. It is 0 if absent.
    pub gpu_price: Option<Credits>,
    pub pricing: Option<Pricing>,
    /// The least price of a CPU-hour under demand pricing. It is half the price if absent.
    pub floor: Option<Credits>,
    /// The highest price of a CPU-hour under demand pricing. It is twice the price if absent.
    pub ceiling: Option<Credits>,
    /// The group whose members alone may borrow.
    pub lend_to: Option<Account>,
    /// The share of the CPUs that borrowers' jobs may hold, waiting or running.
    pub lend_share: Option<f64>,
    #[serde(rename = "lend_longest_s")]
    pub lend_longest: Option<Span>,
    /// The most that all of Feira's jobs may ever use there.
    pub max_cpu_hours: Option<f64>,
}

impl Pricing {
    /// Each model by the name that users give it.
    pub const NAMES: [(&str, Self); 2] = [("fixed", Self::Fixed), ("demand", Self::Demand)];
}

impl SitePolicy {
    pub fn price(&self) -> Credits {
        self.price.unwrap_or(Credits::ONE)
    }

    /// The least and the most that a CPU-hour costs.
    pub fn range(&self) -> (Credits, Credits) {
        match self.pricing.unwrap_or_default() {
            Pricing::Fixed => (self.price(), self.price()),
            Pricing::Demand => {
                let floor = self.floor.unwrap_or(
                    self.price()
                        .scaled(1, 2)
                        .min(self.ceiling.unwrap_or(Credits::MAX)),
                );
                (
                    floor,
                    self.ceiling.unwrap_or(self.price().scaled(2, 1).max(floor)),
                )
            }
        }
    }

    /// The price for an hour of one task, in a period of which `booked` is taken. Memory and GPUs
    /// follow the CPUs' price.
    pub fn rate(&self, size: Size, booked: impl FnOnce() -> f64) -> Credits {
        let (floor, ceiling) = self.range();
        let percent = match self.pricing.unwrap_or_default() {
            Pricing::Fixed => 0,
            Pricing::Demand => (booked().clamp(0.0, 1.0) * 100.0).round() as u64,
        };
        let level = floor + (ceiling - floor).scaled(percent, 100);
        let others = self
            .memory_price
            .unwrap_or_default()
            .scaled(size.memory_mb, 1024)
            + self.gpu_price.unwrap_or_default().scaled(size.gpus, 1);
        let price = self.price().millionths();
        let others = if price > 0 {
            others.scaled(level.millionths(), price)
        } else {
            others
        };
        (level.scaled(size.cpus, 1) + others).min(Credits::MAX)
    }

    /// The same policy with no bound on lending or on CPU-hours.
    pub fn unbounded(self) -> Self {
        Self {
            lend_to: None,
            lend_share: None,
            lend_longest: None,
            max_cpu_hours: None,
            ..self
        }
    }

    pub fn changed(self, new: Self) -> Result<Self, &'static str> {
        let is_a_range = new.floor.or(new.ceiling).is_some();
        let changed = Self {
            price: new.price.or(self.price),
            memory_price: new.memory_price.or(self.memory_price),
            gpu_price: new.gpu_price.or(self.gpu_price),
            pricing: new.pricing.or(self.pricing),
            floor: new.floor.or(self.floor),
            ceiling: new.ceiling.or(self.ceiling),
            lend_to: new.lend_to.or(self.lend_to),
            lend_share: new.lend_share.or(self.lend_share),
            lend_longest: new.lend_longest.or(self.lend_longest),
            max_cpu_hours: new.max_cpu_hours.or(self.max_cpu_hours),
        };
        let (floor, ceiling) = changed.range();
        let faults = [
            (
                is_a_range && changed.pricing != Some(Pricing::Demand),
                "a floor and a ceiling need `--pricing demand`",
            ),
            (floor > ceiling, "the floor is above the ceiling"),
            (
                changed
                    .lend_share
                    .is_some_and(|share| !(0.0..=1.0).contains(&share)),
                "a share is from 0 to 1, such as 0.25",
            ),
            (
                changed
                    .max_cpu_hours
                    .is_some_and(|hours| !(0.0..=1e15).contains(&hours)),
                "CPU-hours are a number from 0 to 1e15",
            ),
        ];
        faults
            .into_iter()
            .find(|(found, _)| *found)
            .map_or(Ok(changed), |(_, fault)| Err(fault))
    }
}
