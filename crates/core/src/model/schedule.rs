//! What an agent reports of its site. It holds no user's or job's name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::gpus::is_of_type;
use crate::model::qsub::QsubLines;
use crate::model::request::{Memory, Request, SLURM, Shape};
use crate::{Account, AttemptId, Instant, Span};

/// A site at one instant: what it has, and what runs, waits or is reserved there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Schedule {
    pub taken_at: Instant,
    pub inventory: Inventory,
    pub running: Vec<Running>,
    /// Jobs that the engine could start, in its order of priority. Held and dependent jobs are left
    /// out.
    pub pending: Vec<Pending>,
    /// Feira's attempts that the engine has and could not start, since they are held, deferred or
    /// past a limit.
    pub out_of_line: Vec<AttemptId>,
    pub reservations: Vec<Reservation>,
    /// Machines that power saving has switched off, each for as long as the engine may take to
    /// start it.
    pub powered_down: Vec<Reservation>,
    pub quotas: Vec<Quota>,
    /// The running pilots that the agent will keep until it has sent a schedule without them.
    pub pilots: Vec<RunningPilot>,
}

/// The part of a schedule that seldom changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Inventory {
    pub machines: Vec<Machine>,
    /// The partitions that the agent may submit to come first, the default one ahead of all.
    pub partitions: Vec<Partition>,
    /// The ways in which the agent may submit, its usual one first. Empty where the engine keeps no
    /// accounts.
    pub associations: Vec<Association>,
    #[serde(rename = "habits")]
    pub traits: EngineTraits,
}

/// One of the agent's accounts at its engine, with one QOS that it may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Association {
    pub account: String,
    pub qos: String,
    /// Whether a job of this account that names no QOS gets this one.
    pub is_default_qos: bool,
    /// The limits on one job, for each of [`Inventory::partitions`]. Null where it is not admitted.
    pub limits: Vec<Option<JobLimits>>,
}

/// The most, and the least, that one job may ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct JobLimits {
    #[serde(rename = "time_s")]
    pub time: Option<Span>,
    pub nodes: Option<u32>,
    pub cpus: Option<u64>,
    pub gpus: Option<u64>,
    pub memory_mb: Option<u64>,
    /// The bound on a job's CPUs times its time limit.
    pub cpu_minutes: Option<u64>,
    pub gpus_by_type: BTreeMap<String, u64>,
    pub cpus_per_node: Option<u64>,
    pub gpus_per_node: Option<u64>,
    pub memory_per_node_mb: Option<u64>,
    pub least_cpus: u64,
    pub least_gpus: u64,
}

/// Where a job queues, and under whose limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// An index into [`Inventory::partitions`].
    pub partition: u32,
    /// An index into [`Inventory::associations`].
    pub association: u32,
}

/// An amount of each thing that a machine shares out.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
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
    /// The type of its GPUs, if all are of one type.
    pub gpu_type: Option<String>,
    /// How many it has of each type, if it has several. A MIG slice is a type.
    pub mixed_gpus: BTreeMap<String, u32>,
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
    /// Indices into [`Inventory::machines`].
    pub machines: Vec<u32>,
    /// The agent cannot or may not submit here in its usual way.
    pub closed: bool,
    /// The site's owner has named other partitions for Feira.
    pub ruled_out: bool,
    /// The engine puts a job here that names none.
    pub is_default: bool,
    /// The engine does not list it, so only a job that names it goes there.
    pub is_hidden: bool,
    /// Whether its jobs give way to others'.
    pub preempts: bool,
    /// Under the agent's usual association, like `max_cpus` and `max_gpus`.
    #[serde(rename = "max_time_s")]
    pub max_time: Option<Span>,
    /// The limit of a job that states none. If absent, it gets the longest.
    #[serde(rename = "default_time_s")]
    pub default_time: Option<Span>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    /// The most CPUs and GPUs of one job.
    pub max_cpus: Option<u64>,
    pub max_gpus: Option<u64>,
    /// What [`Memory::Default`] stands for. If it is that again, such a job takes no memory.
    pub default_memory: Memory,
    /// The CPUs that each GPU brings to a job that does not count its CPUs.
    pub default_cpus_per_gpu: Option<u32>,
    /// A job that wants more memory than this for each CPU is given more CPUs.
    pub max_memory_per_cpu_mb: Option<u64>,
    pub max_memory_per_node_mb: Option<u64>,
    /// How many CPUs of a machine the partition's jobs may have together.
    pub max_cpus_per_node: Option<u32>,
    /// Every job gets whole nodes.
    pub exclusive: bool,
}

/// How an engine schedules. The default is an ideal engine that acts at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Habits)]
pub struct EngineTraits {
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
    /// The machines are known only from their partitions' totals.
    pub hides_machines: bool,
    /// The engine hands out no memory, so requests for it are checked only against a machine's
    /// size.
    pub ignores_memory: bool,
}

/// Resources that one machine gives to one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Share {
    /// An index into [`Inventory::machines`].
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
    /// The type of its GPUs, if all are known to be of one type.
    pub gpu_type: Option<String>,
    /// The attempt, if the job is Feira's.
    pub attempt: Option<AttemptId>,
}

/// A running pilot, as the broker knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Held)]
pub struct RunningPilot {
    pub partition: String,
    pub resources: Resources,
    pub until: Instant,
}

/// A job, or the waiting tasks of an array, in the engine's queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Pending {
    pub shape: Shape,
    /// Indices into [`Inventory::partitions`]; the job may start in any of them.
    pub partitions: Vec<u32>,
    /// The association of a job of Feira's, as an index into [`Inventory::associations`].
    pub association: u32,
    /// The time limit, if it has one.
    #[serde(rename = "limit_s")]
    pub limit: Option<Span>,
    /// How many of an array's waiting tasks may start.
    pub array_tasks: Option<u32>,
    /// Where the engine has planned it. For an array, this tells of the last planned task alone.
    pub planned: Option<Planned>,
    /// The attempt, if the job is Feira's.
    pub attempt: Option<AttemptId>,
}

/// An engine's plan for one pending job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Planned {
    pub start: Instant,
    /// Indices into [`Inventory::machines`].
    pub machines: Vec<u32>,
}

/// Whole machines that are set aside for a period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    /// Indices into [`Inventory::machines`].
    pub machines: Vec<u32>,
    pub start: Instant,
    pub end: Instant,
}

/// A cap on what the agent's account may have running at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Quota {
    /// The engine's name for the cap, such as `MaxTRESPerUser`.
    pub name: String,
    /// An index into [`Inventory::partitions`], if the cap holds in that partition alone.
    pub partition: Option<u32>,
    /// Indices into [`Inventory::associations`], if the cap holds for those alone.
    #[serde(default)]
    pub associations: Vec<u32>,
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
    /// CPUs or GPUs, times the time limit.
    CpuMinutes,
    GpuMinutes,
}

/// The terms on which an agent takes work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Terms)]
pub struct AgentPolicy {
    pub driver: String,
    /// Feira alone hands out these machines, so the broker picks start times and promises are
    /// `firm`.
    pub dedicated: bool,
    /// The agent has the engine reserve machines for each promise, which is so `firm`.
    pub reserves: bool,
    /// It is a workstation, which works only while its owner is away.
    pub idle_only: bool,
    /// The user who sits at a workstation, and whose own jobs do not wait for them to leave.
    pub resident: Option<Account>,
    pub trusted: Vec<Account>,
    /// Whether strangers' portable jobs may run.
    pub lends: bool,
    /// Why the site does not lend, although its owner has asked for that.
    pub cannot_lend: Option<String>,
    pub filesystem: String,
    pub tags: Vec<String>,
    /// The most attempts that may wait in the engine's queue.
    pub max_queued: u32,
    /// How often a schedule is sent.
    #[serde(rename = "poll_s")]
    pub poll: Span,
    pub contact: Contact,
    /// Whether the agent answers [trials](crate::model::trial).
    pub answers_trials: bool,
    /// What the agent adds to each submission.
    pub engine_args: Vec<String>,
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

impl AgentPolicy {
    /// The `max_queued` of an agent that is given none.
    pub const USUAL_MAX_QUEUED: u32 = 100;

    pub fn is_slurm(&self) -> bool {
        self.driver == SLURM
    }

    /// A request's lines for PBS or Grid Engine, if this site is given them.
    pub fn qsub_lines<'a>(&self, user: &Account, request: &'a Request) -> Option<&'a QsubLines> {
        request
            .qsub
            .as_deref()
            .filter(|lines| lines.driver == self.driver && self.trusted.contains(user))
    }

    pub fn takes_slurm_options(&self, user: &Account) -> bool {
        self.is_slurm() && self.trusted.contains(user)
    }
}

impl Inventory {
    /// Whether the two differ in no more than which machines are down.
    pub fn has_the_rules_of(&self, other: &Self) -> bool {
        let up = |machine: &Machine| Machine {
            down: false,
            ..machine.clone()
        };
        (&self.partitions, &self.associations, &self.traits)
            == (&other.partitions, &other.associations, &other.traits)
            && self
                .machines
                .iter()
                .map(up)
                .eq(other.machines.iter().map(up))
    }

    /// The limits on one job. None if the route is closed.
    pub fn limits(&self, route: Route) -> Option<JobLimits> {
        let partition = self.partitions.get(route.partition as usize)?;
        match self.associations.get(route.association as usize) {
            Some(association) => association.limits.get(route.partition as usize)?.clone(),
            None => (!partition.closed).then_some(JobLimits {
                time: partition.max_time,
                cpus: partition.max_cpus,
                gpus: partition.max_gpus,
                ..JobLimits::default()
            }),
        }
    }

    /// The association of a job that names this account and QOS. Where none is known, all count as
    /// the usual one.
    pub fn association(&self, account: Option<&str>, qos: Option<&str>) -> Option<u32> {
        let Some(usual) = self
            .associations
            .first()
            .filter(|_| account.or(qos).is_some())
        else {
            return Some(0);
        };
        let account = account.unwrap_or(&usual.account);
        let mut of_the_account = (0..)
            .zip(&self.associations)
            .filter(|(_, found)| found.account.eq_ignore_ascii_case(account));
        let found = of_the_account.find(|(_, found)| {
            qos.map_or(found.is_default_qos, |qos| {
                found.qos.eq_ignore_ascii_case(qos)
            })
        });
        found.map(|(index, _)| index)
    }
}

/// Under the agent's usual association.
impl From<u32> for Route {
    fn from(partition: u32) -> Self {
        Self {
            partition,
            association: 0,
        }
    }
}

impl Partition {
    /// The CPUs of a machine that are kept from this partition's jobs.
    pub fn barred_cpus(&self, machine: &Machine) -> u32 {
        self.max_cpus_per_node
            .map_or(0, |most| machine.capacity.cpus.saturating_sub(most))
    }
}

impl Machine {
    /// How many of its GPUs are of a type.
    pub fn gpus_of_type(&self, wanted: &str) -> u32 {
        let mut types = self.gpu_types();
        types
            .find(|(name, _)| is_of_type(name, wanted))
            .map_or(0, |(_, count)| count)
    }

    /// The types of its GPUs, with how many it has of each.
    pub fn gpu_types(&self) -> impl Iterator<Item = (&String, u32)> {
        let only = self.gpu_type.iter().map(|name| (name, self.capacity.gpus));
        only.chain(self.mixed_gpus.iter().map(|(name, count)| (name, *count)))
    }
}

impl Quota {
    pub fn holds_for(&self, route: Route) -> bool {
        self.partition.is_none_or(|only| only == route.partition)
            && (self.associations.is_empty() || self.associations.contains(&route.association))
    }
}
