//! A cell's listings, put together as a site's schedule.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{
    EngineTraits, Inventory, Machine, Partition, Pending, Planned, Reservation, Resources, Running,
    Schedule, Share,
};
use feira_core::{AttemptId, Instant, Span};

use super::cell::{ADDRESS_SPACE, Cell, Consumable, Rule};
use super::listings::{
    self, Host, Hosts, Instance, Job, Queues, Reservations, host_of, instant, time_limit, value,
};
use crate::history::gridengine::time_in_any_unit;
use crate::qsub::{self, sum};
use crate::{Malformed, array, size};

/// The scheduler takes every job to last this much longer than its limit.
const DURATION_OFFSET: Span = Span::MINUTE;
/// The states in which a queue starts nothing: unknown, disabled, suspended, in error, ambiguous or
/// orphaned.
const OUT_OF_USE: [char; 8] = ['u', 'd', 'D', 's', 'C', 'E', 'c', 'o'];

/// One poll of a cell.
pub struct Listings<'a> {
    cell: &'a Cell,
    queues: &'a Queues,
    hosts: Hosts,
    reservations: Reservations,
    /// The start and the machines of each job for which the scheduler keeps room.
    plans: BTreeMap<u64, (Instant, BTreeSet<&'a str>)>,
    /// The queues of each machine, in the inventory's order.
    machines: Vec<(&'a str, Vec<&'a Instance>)>,
}

impl<'a> Listings<'a> {
    /// Reads the listings from `qhost -xml`, `qrstat -ar IDS -xml` and the end of the scheduler's
    /// `schedule` file.
    pub fn read(
        cell: &'a Cell,
        queues: &'a Queues,
        hosts: &str,
        reservations: &str,
        plan: &'a str,
    ) -> Result<Self, Malformed> {
        let mut machines = BTreeMap::<&str, Vec<&Instance>>::new();
        for instance in queues.instances() {
            machines.entry(instance.host()).or_default().push(instance);
        }
        let mut plans = BTreeMap::new();
        for line in plan.rsplit("::::::::").next().unwrap_or_default().lines() {
            if let [id, _, "RESERVING", start, _, "Q", instance, ..] =
                Vec::from_iter(line.split(':'))[..]
                && let (Ok(id), Ok(start)) = (id.parse(), start.parse::<i64>())
            {
                let fresh = (time_in_any_unit(start).unwrap_or_default(), BTreeSet::new());
                plans.entry(id).or_insert(fresh).1.insert(host_of(instance));
            }
        }
        Ok(Self {
            cell,
            queues,
            hosts: listings::read("qhost", hosts)?,
            reservations: listings::read("qrstat", reservations)?,
            plans,
            machines: machines.into_iter().collect(),
        })
    }

    /// `named` are the only queues to submit to, if there are any. `attempt_of` tells which jobs
    /// are Feira's.
    pub fn schedule(
        &self,
        named: &BTreeSet<String>,
        attempt_of: impl Fn(&Job) -> Option<AttemptId>,
        now: Instant,
    ) -> Result<Schedule, Malformed> {
        let mut partitions = self.partitions();
        qsub::open_first(&mut partitions, named, "all.q")?;
        let in_line = self
            .queues
            .waiting()
            .iter()
            .filter(|job| !job.state.contains(['h', 'E', 'd']));
        let pending = in_line.map(|job| Pending {
            attempt: attempt_of(job),
            ..self.pending(job, &partitions, now)
        });
        let reservations = self.reservations.ar_summary.iter().filter_map(|reserved| {
            let hosts = reserved
                .granted_slots_list
                .granted_slots
                .iter()
                .map(|grant| host_of(&grant.instance));
            Some(Reservation {
                machines: self.positions(hosts),
                start: instant(&reserved.start_time)? - (DURATION_OFFSET + qsub::GRACE),
                end: instant(&reserved.end_time)?,
            })
        });
        let traits = EngineTraits {
            start_delay: self.cell.interval,
            ignores_memory: self.cell.counted_memory().is_none(),
            ..EngineTraits::default()
        };
        Ok(Schedule {
            taken_at: now,
            pilots: Vec::new(),
            running: self.running(&attempt_of, now),
            pending: pending.collect(),
            reservations: reservations.collect(),
            quotas: Vec::new(),
            inventory: Inventory {
                machines: self.machines(),
                partitions,
                traits,
                associations: Vec::new(),
            },
            out_of_line: Vec::new(),
            powered_down: Vec::new(),
        })
    }

    pub fn planned_start(&self, job: &Job) -> Option<Instant> {
        self.plans.get(&job.id).map(|(start, _)| *start)
    }

    pub(super) fn figures(&self) -> BTreeMap<&str, &[listings::Named]> {
        self.hosts
            .host
            .iter()
            .map(|host| (host.name.as_str(), &host.hostvalue[..]))
            .collect()
    }

    fn positions<'b>(&self, hosts: impl Iterator<Item = &'b str>) -> Vec<u32> {
        let found = hosts.filter_map(|host| {
            self.machines
                .binary_search_by(|(name, _)| (*name).cmp(host))
                .ok()
        });
        BTreeSet::from_iter(found)
            .into_iter()
            .map(|position| position as u32)
            .collect()
    }

    fn machines(&self) -> Vec<Machine> {
        let figures = self.figures();
        let hosts = BTreeMap::from_iter(
            self.hosts
                .host
                .iter()
                .map(|host| (host.name.as_str(), host)),
        );
        let machines = self.machines.iter().map(|(name, instances)| {
            let figure = |key| figures.get(name).map_or("", |figures| value(figures, key));
            let slots = instances.iter().map(|instance| instance.slots_total);
            // Queues on one machine mostly share its CPUs, and sometimes split them.
            let cores = figure("num_proc")
                .parse()
                .unwrap_or(0)
                .max(slots.clone().max().unwrap_or(0));
            let free_gpus = instances.iter().filter_map(|instance| {
                value(&instance.resource, &self.cell.gpus.as_ref()?.name)
                    .parse::<f64>()
                    .ok()
            });
            let jobs = instances.iter().flat_map(|instance| &instance.job_list);
            let held = jobs
                .map(|job| self.held(job))
                .fold(Resources::default(), sum);
            let cap = |resource: &str, held| cap_of(hosts.get(name)?, resource, held);
            let memory = self
                .cell
                .counted_memory()
                .map_or(ADDRESS_SPACE, |memory| &memory.name);
            let most_cpus =
                cap("slots", held.cpus.into()).map(|slots| slots.try_into().unwrap_or(u32::MAX));
            let sizes = [
                size::bytes(figure("mem_total")).ok(),
                cap(memory, held.memory_mb.saturating_mul(1 << 20)),
            ];
            Machine {
                name: (*name).to_owned(),
                capacity: Resources {
                    cpus: slots
                        .fold(0, u32::saturating_add)
                        .min(most_cpus.unwrap_or(cores)),
                    memory_mb: sizes.into_iter().flatten().min().unwrap_or(0) >> 20,
                    gpus: held
                        .gpus
                        .saturating_add(free_gpus.fold(0.0, f64::max) as u32),
                },
                down: instances
                    .iter()
                    .all(|instance| instance.state.contains(OUT_OF_USE)),
                ..Machine::default()
            }
        });
        machines.collect()
    }

    fn partitions(&self) -> Vec<Partition> {
        let mut queues = BTreeMap::<&str, Vec<(u32, &Instance)>>::new();
        for (position, (_, instances)) in (0..).zip(&self.machines) {
            // A machine that is down stays in its queues, since it counts towards what could fit.
            let is_down = instances
                .iter()
                .all(|instance| instance.state.contains(OUT_OF_USE));
            for instance in instances {
                let serves =
                    instance.slots_total > 0 && (is_down || !instance.state.contains(OUT_OF_USE));
                queues
                    .entry(instance.queue())
                    .or_default()
                    .extend(serves.then_some((position, *instance)));
            }
        }
        let partitions = queues.into_iter().map(|(name, instances)| {
            let mut rules = self
                .cell
                .environments_of(name)
                .map(|environment| environment.rule);
            let slots = instances
                .iter()
                .map(|(_, instance)| u64::from(instance.slots_total))
                .max();
            let is_serial = rules.clone().next().is_none();
            let spans = rules.any(|rule| rule != Rule::OneMachine);
            Partition {
                name: name.to_owned(),
                machines: instances.iter().map(|(position, _)| *position).collect(),
                closed: !self.cell.is_open(name)
                    || instances
                        .iter()
                        .all(|(_, instance)| !instance.qtype.contains('B')),
                max_time: instances
                    .iter()
                    .filter_map(|(_, instance)| time_limit(&instance.resource))
                    .min(),
                max_nodes: (!spans).then_some(1),
                max_cpus: if is_serial {
                    Some(1)
                } else {
                    slots.filter(|_| !spans)
                },
                ..Partition::default()
            }
        });
        partitions.collect()
    }

    /// What a job takes on the machine under which it is listed, or in all if it waits.
    fn held(&self, job: &Job) -> Resources {
        let amount = |consumable: Option<&Consumable>| {
            let Some(Consumable { name, per_slot }) = consumable else {
                return 0;
            };
            let lists = [&job.hard_request, &job.def_hard_request];
            let each = lists
                .iter()
                .find_map(|list| size::bytes(value(list, name)).ok())
                .unwrap_or(0);
            each.saturating_mul(if *per_slot { job.slots.into() } else { 1 })
        };
        Resources {
            cpus: job.slots,
            memory_mb: amount(self.cell.counted_memory()).div_ceil(1 << 20),
            gpus: amount(self.cell.gpus.as_ref())
                .try_into()
                .unwrap_or(u32::MAX),
        }
    }

    fn is_exclusive(&self, job: &Job) -> bool {
        let asked = self
            .cell
            .exclusive
            .as_ref()
            .map_or("", |name| value(&job.hard_request, name));
        asked == "1" || asked.eq_ignore_ascii_case("true")
    }

    fn running(
        &self,
        attempt_of: impl Fn(&Job) -> Option<AttemptId>,
        now: Instant,
    ) -> Vec<Running> {
        let mut running = BTreeMap::<(u64, &str), Running>::new();
        for ((machine, (_, instances)), whole) in (0..).zip(&self.machines).zip(self.machines()) {
            for (instance, job) in instances
                .iter()
                .flat_map(|it| it.job_list.iter().map(move |job| (it, job)))
            {
                let limit = time_limit(&job.hard_request).or(time_limit(&instance.resource));
                let cpus = if self.is_exclusive(job) {
                    whole.capacity.cpus
                } else {
                    job.slots
                };
                let found = running.entry((job.id, &job.tasks)).or_default();
                found.until = limit.map(|limit| instant(&job.start).unwrap_or(now) + limit);
                found.attempt = attempt_of(job);
                found.shares.push(Share {
                    machine,
                    resources: Resources {
                        cpus,
                        ..self.held(job)
                    },
                });
            }
        }
        running.into_values().collect()
    }

    fn pending(&self, job: &Job, partitions: &[Partition], now: Instant) -> Pending {
        let (held, slots) = (self.held(job), job.slots.max(1));
        let asked = job.requested_pe.as_ref();
        let environment = self
            .cell
            .environments
            .iter()
            .find(|it| asked.is_some_and(|asked| asked.name == it.name));
        let (ntasks, cpus) = match environment.map(|environment| environment.rule) {
            Some(Rule::Anywhere) => (slots, 1),
            Some(Rule::EachMachine(each)) if each < slots.into() => {
                (slots / each as u32, each as u32)
            }
            _ => (1, slots),
        };
        let is_wanted = |queue: &Partition| {
            let mut names = job
                .hard_req_queue
                .iter()
                .filter_map(|name| name.split('@').next());
            job.hard_req_queue.is_empty()
                || names.any(|name| name == queue.name || name.contains('*'))
        };
        let planned = self.plans.get(&job.id).map(|(start, hosts)| Planned {
            start: (*start - (DURATION_OFFSET + qsub::GRACE)).max(now),
            machines: self.positions(hosts.iter().copied()),
        });
        Pending {
            shape: Shape {
                ntasks: Some(ntasks),
                cpus: Some(cpus),
                memory: match held.memory_mb {
                    0 => Memory::Default,
                    total => Memory::PerCpuMb(total.div_ceil(slots.into())),
                },
                gpus: held.gpus.div_ceil(ntasks),
                exclusive: self.is_exclusive(job),
                ..Shape::default()
            },
            partitions: (0..)
                .zip(partitions)
                .filter(|(_, queue)| is_wanted(queue))
                .map(|(position, _)| position)
                .collect(),
            limit: time_limit(&job.hard_request),
            array_tasks: array::parse(&job.tasks)
                .ok()
                .map(|array| array.count().try_into().unwrap_or(u32::MAX)),
            planned,
            attempt: None,
            association: 0,
        }
    }
}

/// What a host's `complex_values` allow of a resource, of which its jobs hold so much.
fn cap_of(host: &Host, resource: &str, held: u64) -> Option<u64> {
    let found = host
        .resourcevalue
        .iter()
        .find(|found| found.name == resource)?;
    let amount = size::bytes(&found.value).ok()?;
    match &*found.dominance {
        "hc" => Some(amount.saturating_add(held)),
        "hf" => Some(amount),
        _ => None,
    }
}
