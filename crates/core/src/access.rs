//! Whether a site is open to a job at all, whatever its load.

use crate::fit::Demand;
use crate::order::Place;
use crate::pace::Pace;
use crate::quote::Refusal;
use crate::request::{Effect, Request};
use crate::schedule::{Inventory, Partition, Resources, Terms};
use crate::site::Site;
use crate::{Account, Span};

/// How a job would run at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub place: Place,
    /// A place in the inventory's partitions.
    pub partition: u32,
    /// What one task is charged for.
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
    /// Whether the site does not trust the job's user.
    pub is_lent: bool,
    pub pace: Pace,
}

impl Site {
    pub fn access(&self, user: &Account, request: &Request) -> Result<Access, Refusal> {
        let terms = self.profile.terms.as_ref().ok_or(Refusal::NotJoined)?;
        let place = self.place(terms, user, request)?;
        if let Some(tag) = request.needs.iter().find(|tag| **tag != terms.driver && !terms.tags.contains(tag))
        {
            return Err(Refusal::MissingTag { tag: tag.clone() });
        }
        let mut weighty = request.slurm_options.iter().filter(|option| option.effect != Effect::Nothing);
        if let Some(option) = weighty.next().filter(|_| !terms.takes_slurm_options(user)) {
            return Err(Refusal::SlurmOption { argument: option.argument.clone() });
        }
        let inventory = &self.plan.inventory;
        let (partition, found) = partition_for(inventory, request)?;
        let demand = Demand::new(&request.resources, found, inventory);
        let (cpus, is_lent, charter) =
            (demand.charged_cpus(), !terms.trusted.contains(user), &self.profile.charter);
        if let Some(group) = charter.lend_to.clone().filter(|_| is_lent && !self.borrowers.contains(user)) {
            return Err(Refusal::LendsToOthers { group });
        }
        if let Some(longest) = charter.lend_longest.filter(|longest| is_lent && request.limit() > *longest) {
            return Err(Refusal::TooLong { longest });
        }
        if is_lent && cpus > self.lendable_cpus() {
            return Err(Refusal::LentOut { cpus: self.lendable_cpus() });
        }
        let (memory_mb, gpus) = demand.charged_memory_and_gpus(cpus);
        let staging = self.profile.link.staging(if place == Place::Fresh { request.input_bytes } else { 0 });
        let pace = Pace { slower_percent: self.slower_percent, staging };
        Ok(Access { place, partition, cpus, memory_mb, gpus, is_lent, pace })
    }

    /// The longest attempt that it takes of such a job.
    pub(crate) fn longest(&self, access: Access) -> Option<Span> {
        let lent = self.profile.charter.lend_longest.filter(|_| access.is_lent);
        self.plan.inventory.partitions[access.partition as usize].max_time.into_iter().chain(lent).min()
    }

    fn place(&self, terms: &Terms, user: &Account, request: &Request) -> Result<Place, Refusal> {
        let settings = request.at.get(&self.profile.name);
        match terms.trusted.contains(user) {
            false if !terms.lends => Err(Refusal::Closed),
            false if settings.is_some() => Err(Refusal::SettingsNeedTrust),
            false if !request.portable => Err(Refusal::NotPortable),
            _ if settings.is_some_and(|settings| settings.dir.is_some()) => Ok(Place::SiteDir),
            _ if request.portable => Ok(Place::Fresh),
            _ if request.filesystem.as_ref() == Some(&terms.filesystem) => Ok(Place::Origin),
            _ => Err(Refusal::OtherFilesystem { filesystem: terms.filesystem.clone() }),
        }
    }
}

impl Terms {
    pub fn takes_slurm_options(&self, user: &Account) -> bool {
        self.driver == "slurm" && self.trusted.contains(user)
    }
}

/// The first of the named partitions, or else of the open ones, that could ever hold the job.
fn partition_for<'a>(inventory: &'a Inventory, request: &Request) -> Result<(u32, &'a Partition), Refusal> {
    let open = || (0..).zip(&inventory.partitions).filter(|(_, partition)| !partition.closed);
    let named =
        |name: &str| request.partition.as_ref().is_none_or(|list| list.split(',').any(|one| one == name));
    let mut refusal = None;
    for (place, partition) in open().filter(|(_, partition)| named(&partition.name)) {
        match check_size(inventory, partition, request) {
            Ok(()) => return Ok((place, partition)),
            // A limit that can be shortened says more than a size that another partition lacks.
            Err(cause @ Refusal::TooLong { .. }) if !matches!(refusal, Some(Refusal::TooLong { .. })) => {
                refusal = Some(cause);
            }
            Err(cause) => refusal = refusal.or(Some(cause)),
        }
    }
    Err(refusal.unwrap_or_else(|| Refusal::NoPartition {
        name: request.partition.clone().unwrap_or_default(),
        open: open().map(|(_, partition)| partition.name.clone()).filter(|name| !name.is_empty()).collect(),
    }))
}

fn check_size(inventory: &Inventory, partition: &Partition, request: &Request) -> Result<(), Refusal> {
    let shape = &request.resources;
    let machines = || partition.machines.iter().filter_map(|&place| inventory.machines.get(place as usize));
    if !Demand::new(shape, partition, inventory).could_fit() {
        let lacks = |feature: &&String| !machines().any(|machine| machine.features.contains(feature));
        if let Some(feature) = shape.features.iter().find(lacks) {
            return Err(Refusal::MissingFeature { feature: feature.clone() });
        }
        if partition.max_nodes == Some(1) && shape.nodes.is_some_and(|nodes| nodes > 1) {
            return Err(Refusal::SeveralNodes);
        }
        let mut gpu_types: Vec<_> = machines().filter_map(|machine| machine.gpu_type.clone()).collect();
        gpu_types.sort();
        gpu_types.dedup();
        return Err(Refusal::TooLarge {
            machines: (partition.machines.len() as u32).min(partition.max_nodes.unwrap_or(u32::MAX)),
            largest: machines().map(|machine| machine.capacity).fold(Resources::default(), Resources::most),
            gpu_types,
        });
    }
    let gpus = u64::from(shape.gpus) * u64::from(shape.nodes.unwrap_or(1));
    for (name, asked, limit) in
        [("CPUs", shape.total_cpus(), partition.max_cpus), ("GPUs", gpus, partition.max_gpus)]
    {
        if let Some(limit) = limit.filter(|limit| asked > *limit) {
            return Err(Refusal::Quota { name: format!("{name} per job"), limit });
        }
    }
    match partition.max_time {
        Some(longest) if request.limit() > longest => Err(Refusal::TooLong { longest }),
        _ => Ok(()),
    }
}
