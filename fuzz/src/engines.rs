//! What the engines' programs print. An input holds one poll, with a line of `%%` between its
//! listings.

use std::collections::BTreeSet;

use feira_core::{AttemptId, Span};
use feira_formats::{gridengine, htcondor, pbs, slurm};

use crate::NOW;

const OURS: Option<AttemptId> = Some(AttemptId(1));

fn listings<const N: usize>(bytes: &[u8]) -> [String; N] {
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.split("%%\n");
    std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned())
}

/// What `squeue` prints for a line of `Field=value` words.
fn squeue_row(line: &str) -> String {
    let given = Vec::from_iter(line.split(' ').filter_map(|word| word.split_once('=')));
    let format = slurm::queue::format("m");
    let cells = format
        .split(',')
        .filter_map(|field| field.split_once(':'))
        .map(|(name, end)| {
            given
                .iter()
                .find(|(field, _)| *field == name)
                .map_or("N/A", |(_, value)| value)
                .to_owned()
                + end
        });
    cells.collect::<String>() + "\n"
}

pub fn slurm(bytes: &[u8]) {
    let [config, jobs, nodes, partitions, reservations, limits, said] = &listings(bytes);
    let queue = slurm::queue::read(
        &(jobs.lines().take(8).map(squeue_row).collect::<String>() + said),
        "m",
    )
    .rows;
    let config = &slurm::Config::read(config);
    let submitter = slurm::Submitter {
        uid: 1000,
        qos: Some("normal".into()),
        partitions: slurm::partition_names(partitions),
        ..slurm::Submitter::default()
    };
    let accounts = &slurm::accounts::Accounts::read(said, said);
    let listings = slurm::Listings {
        config,
        queue: &queue,
        nodes,
        partitions,
        reservations,
        limits,
        accounts,
    };
    let schedule = listings.schedule(&submitter, |row| OURS.filter(|_| row.uid == 1000), NOW);
    slurm::observations(nodes, &schedule, 0);
    slurm::reservation_names(reservations);
    queue.iter().for_each(|row| drop(row.engine_job()));
    slurm::states::accounted(said).for_each(drop);
    let _ = [true, false].map(|success| slurm::sbatch::outcome(success, said, said));
    let _ = [true, false].map(|success| {
        slurm::sbatch::try_out(&[format!("--nodelist={nodes}")], |_| {
            Some((success, said.clone()))
        })
    });
    slurm::allocation(|_| Some(said.clone()));
}

pub fn htcondor(bytes: &[u8]) {
    let [slots, jobs, said] = &listings(bytes);
    let [slots, jobs] = &[slots, jobs].map(|list| htcondor::Ad::list(list).unwrap_or_default());
    let pool = htcondor::Pool {
        slots,
        jobs,
        cycle: Span::MINUTE,
    };
    pool.observations(
        &pool.schedule(|job| OURS.filter(|_| job.text("Owner") == "me"), NOW),
        0,
    );
    for job in jobs.iter().chain([&htcondor::Ad::long(said)]) {
        let _ = (job.job_id(), htcondor::states::engine_job(job));
    }
    let _ = [true, false].map(|success| htcondor::submit::outcome(success, said, said));
}

pub fn gridengine(bytes: &[u8]) {
    let [
        complexes,
        scheduler,
        open,
        environment,
        queues,
        hosts,
        reserved,
        plan,
        said,
    ] = &listings(bytes);
    let mut cell = gridengine::Cell::read(complexes, scheduler, open);
    cell.environments
        .push(gridengine::Environment::read(environment, open));
    let _ = (
        gridengine::reservation_ids(reserved),
        said.lines()
            .filter_map(gridengine::states::accounted)
            .count(),
    );
    let _ = [true, false].map(|success| gridengine::qsub::outcome(success, said, said));
    let errors = gridengine::states::errors(said);
    let Ok(queues) = gridengine::Queues::read(queues) else {
        return;
    };
    let Ok(listings) = gridengine::Listings::read(&cell, &queues, hosts, reserved, plan) else {
        return;
    };
    queues
        .jobs()
        .for_each(|job| drop(job.engine_job(listings.planned_start(job), &errors)));
    if let Ok(schedule) =
        listings.schedule(&BTreeSet::new(), |job| OURS.filter(|_| job.id == 1), NOW)
    {
        listings.observations(&schedule, 0);
    }
}

pub fn pbs(bytes: &[u8]) {
    let [server, queues, jobs, vnodes, reserved, said] = &listings(bytes);
    let [servers, queues, jobs, vnodes] = &[server, queues, jobs, vnodes]
        .map(|list| pbs::Object::read_json("qstat", list).unwrap_or_default());
    jobs.iter()
        .for_each(|job| drop((job.engine_job(), job.record())));
    let _ = [true, false].map(|success| pbs::qsub::outcome(success, said, said));
    let Some(server) = servers.first() else {
        return;
    };
    let listings = pbs::Listings {
        server,
        queues,
        jobs,
        vnodes,
        reservations: &pbs::Object::read_reservations(reserved),
    };
    if let Ok(schedule) = listings.schedule(
        "me",
        &BTreeSet::new(),
        |job| OURS.filter(|_| job.owner() == "me"),
        NOW,
    ) {
        pbs::Listings::observations(&schedule, 0);
    }
}
