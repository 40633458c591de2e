//! `feira pools`.

use std::path::{Path, PathBuf};

use clap::Args;
use feira_api::wire::{Pool, PoolMember};
use feira_charts::{Axis, Block, Page, Table, Unit, bars};
use feira_core::model::weights::Weights;
use feira_core::sites::pools::{self, Method};
use feira_core::sites::power;
use feira_formats::inventory;
use feira_formats::size::counted;
use feira_formats::slurm::hostlist;

use crate::failure::{Exit, usage};
use crate::history::files;
use crate::home::Home;
use crate::output::{self, Format};
use crate::sink::Sink;

/// The most pools in the terminal's table and in a chart. JSON has them all.
const MOST_SHOWN: usize = 100;
/// The most letters of a pool's names in the terminal's table.
const WIDEST: usize = 60;

#[derive(Args)]
pub struct Wanted {
    /// An inventory with the columns name, cores, ghz, memory_gb, disk_gb, network_gbps and gpus
    /// [default: the broker's machines]
    #[arg(long, value_name = "CSV")]
    from: Option<PathBuf>,
    /// How many pools [default: the square root of the file's machines, or the broker's own pools]
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    count: Option<usize>,
    /// balanced or hierarchical
    #[arg(long, default_value_t)]
    method: Method,
    /// cpu, memory, io or gpu, or weights as in cpu=2,disk=1, where a component that is not named
    /// weighs 0
    #[arg(long, alias = "profile", default_value_t)]
    weights: Weights,
    /// Write a report with a chart, as one file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn show(wanted: Wanted, format: Format) -> anyhow::Result<Exit> {
    let pools = match &wanted.from {
        Some(path) => from_a_file(path, &wanted)?,
        None => from_the_broker(&wanted)?,
    };
    format.remark_if_empty(
        &pools,
        "no workstation is in a pool; add one with `feira agent --idle-only`, or divide all machines with `--count`",
    );
    if let Some(path) = &wanted.html {
        Sink::open(path, wanted.from.as_slice())?.write_page(&page(&pools, &wanted))?;
    }
    format.show(&pools, |pools| table(pools))
}

fn from_the_broker(wanted: &Wanted) -> anyhow::Result<Vec<Pool>> {
    if wanted.count.is_none() && wanted.method != Method::default() {
        return Err(usage(
            "the broker's own pools have no `--method`; add `--count` to divide its machines anew",
        ));
    }
    let count = wanted
        .count
        .map(|count| format!("&count={count}"))
        .unwrap_or_default();
    let weights = wanted.weights.to_string().replace('=', "%3D");
    Ok(Home::find()?.client()?.get(&format!(
        "/pools?method={}&weights={weights}{count}",
        wanted.method
    ))?)
}

fn from_a_file(path: &Path, wanted: &Wanted) -> anyhow::Result<Vec<Pool>> {
    let inventory =
        inventory::read(files::open(path)?).map_err(|error| files::unreadable(path, error))?;
    let powers = power::of_fleet(&inventory.fleet, wanted.weights);
    let count = wanted
        .count
        .unwrap_or_else(|| pools::usual_count(powers.len()));
    let homes = pools::divide(&powers, count, wanted.method).map_err(usage)?;
    if !inventory.unknown.is_empty() {
        output::remark(format!(
            "unknown for every machine, and so left out: {}",
            inventory.unknown.join(", ")
        ));
    }
    if powers.iter().all(|power| *power == 0.0) {
        return Err(usage(
            "no machine is known to have any of what `--weights` counts; weigh another component",
        ));
    }
    let empty = |index| Pool {
        name: pools::name(index),
        power: 0.0,
        machines: Vec::new(),
    };
    let mut pools = Vec::from_iter((0..count).map(empty));
    for ((name, power), home) in inventory.names.into_iter().zip(powers).zip(homes) {
        pools[home].power += power;
        pools[home].machines.push(PoolMember { name, power });
    }
    Ok(pools)
}

fn table(pools: &[Pool]) -> String {
    if pools.is_empty() {
        return String::new();
    }
    let mut is_cut = pools.len() > MOST_SHOWN;
    let rows = pools.iter().take(MOST_SHOWN).map(|pool| {
        let [name, power, machines, weakest, strongest] = figures(pool);
        let mut names = hostlist::compress(&names(pool));
        if let Some((end, _)) = names.char_indices().nth(WIDEST) {
            names.replace_range(end.., "…");
            is_cut = true;
        }
        [name, power, machines, weakest, strongest, names]
    });
    let table = output::table(
        ["POOL", "POWER", "MACHINES", "WEAKEST", "STRONGEST", "NAMES"],
        rows,
    );
    format!(
        "{table}\n\n{}{}",
        summary(pools),
        if is_cut {
            " `--json` and `--html` list them all."
        } else {
            ""
        }
    )
}

fn page(pools: &[Pool], wanted: &Wanted) -> Page {
    let totals = Vec::from_iter(
        pools
            .iter()
            .take(MOST_SHOWN)
            .map(|pool| (pool.name.clone(), vec![pool.power])),
    );
    let rows = pools.iter().map(|pool| figures(pool).map(Some));
    let blocks = vec![
        Block::Text(format!(
            "{} The weights are {}.",
            summary(pools),
            wanted.weights
        )),
        Block::Chart(bars(
            "Power of each pool",
            &Axis::linear("", Unit::Number),
            &["power"],
            &totals,
        )),
        Block::Table(Table::new(
            ["Pool", "Power", "Machines", "Weakest", "Strongest"],
            rows,
        )),
        Block::Heading("Machines".into()),
        Block::List(
            pools
                .iter()
                .map(|pool| format!("{}: {}", pool.name, names(pool).join(", ")))
                .collect(),
        ),
    ];
    Page {
        title: "Pools".into(),
        blocks,
    }
}

fn figures(pool: &Pool) -> [String; 5] {
    let powers = || pool.machines.iter().map(|machine| machine.power);
    let [power, weakest, strongest] = [
        Some(pool.power),
        powers().reduce(f64::min),
        powers().reduce(f64::max),
    ]
    .map(|power| output::or_dash(power.map(|power| format!("{power:.3}"))));
    [
        pool.name.clone(),
        power,
        pool.machines.len().to_string(),
        weakest,
        strongest,
    ]
}

fn names(pool: &Pool) -> Vec<String> {
    pool.machines
        .iter()
        .map(|machine| machine.name.clone())
        .collect()
}

fn summary(pools: &[Pool]) -> String {
    format!(
        "{} in {}, whose powers differ by {:.4}% of their mean.",
        counted(
            pools.iter().map(|pool| pool.machines.len() as u64).sum(),
            "machine"
        ),
        counted(pools.len() as u64, "pool"),
        100.0 * pools::spread(&Vec::from_iter(pools.iter().map(|pool| pool.power)))
    )
}
