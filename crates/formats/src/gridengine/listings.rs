//! The XML of `qstat`, `qhost` and `qrstat`.

use feira_core::{Instant, Span};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Malformed, duration};

/// What `qstat -f -r -xml` lists.
#[derive(Debug, Deserialize)]
pub struct Queues {
    queue_info: Section,
    #[serde(default)]
    job_info: Section,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Section {
    #[serde(rename = "Queue-List")]
    instances: Vec<Instance>,
    job_list: Vec<Job>,
}

/// A queue on one machine.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Instance {
    name: String,
    pub qtype: String,
    pub slots_total: u32,
    pub state: String,
    pub resource: Vec<Named>,
    pub job_list: Vec<Job>,
}

/// A job, one of its running tasks, or the waiting tasks of an array. A parallel job shows once on
/// each machine.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    #[serde(rename = "JB_job_number")]
    pub id: u64,
    #[serde(rename = "JB_name")]
    pub name: String,
    #[serde(rename = "JB_owner")]
    pub owner: String,
    pub(super) state: String,
    #[serde(rename = "JAT_start_time")]
    pub(super) start: String,
    pub(super) slots: u32,
    pub(super) tasks: String,
    pub(super) requested_pe: Option<Named>,
    pub(super) hard_request: Vec<Named>,
    /// What the cell has asked for in its name.
    pub(super) def_hard_request: Vec<Named>,
    pub(super) hard_req_queue: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    #[serde(rename = "@name")]
    pub name: String,
    /// Where a host's resource comes from: `hc` if the host counts it out, and `hf` if it is fixed.
    #[serde(rename = "@dominance")]
    pub dominance: String,
    #[serde(rename = "$text")]
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Hosts {
    pub host: Vec<Host>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Host {
    #[serde(rename = "@name")]
    pub name: String,
    pub hostvalue: Vec<Named>,
    pub resourcevalue: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reservations {
    pub ar_summary: Vec<Reservation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reservation {
    id: u64,
    pub start_time: String,
    pub end_time: String,
    pub granted_slots_list: Grants,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Grants {
    pub granted_slots: Vec<Grant>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Grant {
    #[serde(rename = "@queue_instance")]
    pub instance: String,
}

impl Queues {
    pub fn read(xml: &str) -> Result<Self, Malformed> {
        read("qstat", xml)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        let placed = self
            .instances()
            .iter()
            .flat_map(|instance| &instance.job_list);
        placed
            .chain(&self.queue_info.job_list)
            .chain(self.waiting())
    }

    pub(super) fn instances(&self) -> &[Instance] {
        &self.queue_info.instances
    }

    /// The waiting jobs, in the scheduler's order.
    pub(super) fn waiting(&self) -> &[Job] {
        &self.job_info.job_list
    }
}

impl Instance {
    pub fn queue(&self) -> &str {
        self.name.split('@').next().unwrap_or_default()
    }

    pub fn host(&self) -> &str {
        host_of(&self.name)
    }
}

/// The ids that `qrstat -xml` lists, as `qrstat -ar` takes them.
pub fn reservation_ids(xml: &str) -> Result<String, Malformed> {
    let found: Reservations = read("qrstat", xml)?;
    Ok(Vec::from_iter(
        found
            .ar_summary
            .iter()
            .map(|reservation| reservation.id.to_string()),
    )
    .join(","))
}

/// No text at all is an empty listing. A banner may stand before the document.
pub(super) fn read<T: DeserializeOwned>(program: &str, xml: &str) -> Result<T, Malformed> {
    let xml = if xml.trim().is_empty() {
        "<none/>"
    } else {
        &xml[xml.find("<?xml").unwrap_or(0)..]
    };
    quick_xml::de::from_str(xml)
        .map_err(|error| Malformed(format!("cannot read what `{program}` prints: {error}")))
}

pub(super) fn host_of(instance: &str) -> &str {
    instance.split_once('@').map_or("", |(_, host)| host)
}

/// Empty if it is absent.
pub(super) fn value<'a>(list: &'a [Named], name: &str) -> &'a str {
    list.iter()
        .find(|item| item.name == name)
        .map_or("", |item| item.value.trim())
}

/// The lesser of the hard and the soft limit on run time.
pub(super) fn time_limit(list: &[Named]) -> Option<Span> {
    ["h_rt", "s_rt"]
        .iter()
        .filter_map(|name| duration::seconds_or_clock(value(list, name)))
        .min()
}

pub(super) fn instant(text: &str) -> Option<Instant> {
    let time = jiff::tz::Offset::UTC
        .to_timestamp(text.parse().ok()?)
        .ok()?;
    Some(Instant::from_secs(time.as_second()))
}
