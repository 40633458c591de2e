//! What an agent reports of its site. It holds no user's or job's name.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::pilots::Held;
use crate::request::{Memory, Shape};
use crate::{Account, AttemptId, Instant, Span};

/// A site at one instant: what it has, and what runs, waits or is reserved there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Schedule {
    pub taken_at: Instant,
    pub inventory: Inventory,
    pub running: Vec<Running>,
    /// Jobs that the engine could start, in its order of priority. Held and dependent jobs are left out.
    pub pending: Vec<Pending>,
    pub reservations: Vec<Reservation>,
    pub quotas: Vec<Quota>,
    /// The running pilots that the agent will keep until it has sent a schedule without them.
    pub pilots: Vec<Held>,
}

/// The part of a schedule that seldom changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Inventory {
    pub machines: Vec<Machine>,
    /// The partitions that the agent may submit to come first, the default one ahead of all.
    pub partitions: Vec<Partition>,
    pub habits: Habits,
}

/// An amount of each thing that a machine shares out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Resources {
    pub cpus: u32,
    pub memory_mb: u64,
    pub gpus: u32,
}

/// One node of a cluster, or a workstation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Machine {
    pub name: String,
    pub capacity: Resources,
    pub gpu_type: Option<String>,
    pub features: Vec<String>,
    /// Down, drained or not responding: it counts towards what could fit, but has no windows.
    pub down: bool,
}

/// A set of machines with one queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Partition {
    /// Empty at a site that has no partitions of its own.
    pub name: String,
    /// Places in [`Inventory::machines`].
    pub machines: Vec<u32>,
    /// The agent cannot or may not submit here. It is listed because others' jobs wait in it.
    pub closed: bool,
    #[serde(rename = "max_time_s")]
    pub max_time: Option<Span>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    /// The most CPUs and GPUs of one job.
    pub max_cpus: Option<u64>,
    pub max_gpus: Option<u64>,
    /// What [`Memory::Default`] stands for. If it is that again, such a job takes no memory.
    pub default_memory: Memory,
    /// Every job gets whole nodes.
    pub exclusive: bool,
}

/// How an engine schedules. The default is an ideal engine that acts at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Habits {
    /// The longest that a job which fits takes to start.
    #[serde(rename = "start_delay_s")]
    pub start_delay: Span,
    /// Planned starts are rounded down to a multiple of this.
    #[serde(rename = "resolution_s")]
    pub resolution: Span,
    /// Time limits are rounded up to a multiple of this.
    #[serde(rename = "limit_step_s")]
    pub limit_step: Span,
    /// A job that is planned for later blocks the whole of its machines.
    pub plans_whole_machines: bool,
    /// The engine looks at no more queued jobs than this; 0 where it does not backfill.
    pub depth: Option<u32>,
    /// The engine gives out CPUs in multiples of this: the threads of a core.
    pub cpu_step: Option<u32>,
    pub hides_jobs: bool,
    pub hides_reservations: bool,
    /// The engine hands out no memory, so requests for it are checked only against a machine's size.
    pub ignores_memory: bool,
}

/// Resources that one machine gives to one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Share {
    /// A place in [`Inventory::machines`].
    pub machine: u32,
    pub resources: Resources,
}

/// A job that holds resources now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Running {
    pub shares: Vec<Share>,
    /// When its limit is reached. Absent if it has none, or if the engine hides the job.
    pub until: Option<Instant>,
    /// Set if the job is Feira's.
    pub attempt: Option<AttemptId>,
}

/// A job, or the waiting tasks of an array, in the engine's queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Pending {
    pub shape: Shape,
    /// Places in [`Inventory::partitions`]; the job may start in any of them.
    pub partitions: Vec<u32>,
    /// Absent if it has none.
    #[serde(rename = "limit_s")]
    pub limit: Option<Span>,
    /// For an array, how many of its waiting tasks may start.
    pub array_tasks: Option<u32>,
    /// Where the engine has planned it. For an array, this tells of the last planned task alone.
    pub planned: Option<Planned>,
    /// Set if the job is Feira's.
    pub attempt: Option<AttemptId>,
}

/// An engine's plan for one pending job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Planned {
    pub start: Instant,
    /// Places in [`Inventory::machines`].
    pub machines: Vec<u32>,
}

/// Whole machines that are set aside for a period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    /// Places in [`Inventory::machines`].
    pub machines: Vec<u32>,
    pub start: Instant,
    pub end: Instant,
}

/// A cap on what the agent's account may have running at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Quota {
    /// The engine's name for the cap, such as `MaxTRESPerUser`.
    pub name: String,
    /// A place in [`Inventory::partitions`], if the cap holds in that partition alone.
    pub partition: Option<u32>,
    pub counts: Counted,
    pub limit: u64,
    pub used: u64,
    /// When the jobs that use it have all reached their limits, if that is known.
    pub free_at: Option<Instant>,
}

/// What a [`Quota`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Counted {
    Jobs,
    Cpus,
    MemoryMb,
    Gpus,
    Nodes,
}

/// On what terms an agent takes work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Terms {
    pub driver: String,
    /// Feira alone hands out these machines, so the broker picks start times and promises are `firm`.
    pub dedicated: bool,
    /// The agent has the engine reserve machines for each promise, which is so `firm`.
    pub reserves: bool,
    /// It is a workstation, which works only while its owner is away.
    pub idle_only: bool,
    pub trusted: Vec<Account>,
    /// Whether strangers' portable jobs may run.
    pub lends: bool,
    pub filesystem: String,
    pub tags: Vec<String>,
    /// The most attempts that may wait in the engine's queue.
    pub max_queued: u32,
    /// How often a schedule is sent.
    #[serde(rename = "poll_s")]
    pub poll: Span,
    pub contact: Contact,
}

/// When an agent is in touch with the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Contact {
    #[default]
    Always,
    /// It is started once in each poll's time, as by cron.
    EachPoll,
    /// While a user's SSH connection lasts, so its silence says nothing of its jobs.
    OverSsh,
}
