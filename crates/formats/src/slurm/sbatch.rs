//! The arguments of `sbatch` for an order, and what its answer means.

use feira_core::Span;
use feira_core::engine::Submitted;
use feira_core::order::Order;
use feira_core::request::Memory;

use super::hostlist;

/// The batch script. Its arguments are the runner's command line, so no shell reads them as text.
pub const SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";

/// In an error after which the controller may still take the job.
const IN_DOUBT: [&str; 8] = [
    "timed out",
    "unable to contact",
    "communication",
    "connection",
    "zero bytes",
    "transport endpoint",
    "unexpected message",
    "unexpected missing socket",
];
/// In an error that passes with time.
const PASSING: [&str; 7] = [
    "submitjob",
    "maxsubmit",
    "temporarily",
    "not available (inactive or drain)",
    "standby",
    "authentication",
    "job limit reached",
];

/// What the order asks for. Arguments that follow these take their place, as later options do in Slurm.
pub fn request(order: &Order) -> Vec<String> {
    let shape = &order.resources;
    let minutes = order.limit.round_up(Span::MINUTE).count_of(Span::MINUTE);
    let counts_its_gpus = order
        .slurm_options
        .iter()
        .any(|option| option.starts_with("--gpus") || option.starts_with("--gres="));
    let kind = shape.gpu_type.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
    let arguments = [
        Some(format!("--time={minutes}")),
        Some(format!("--ntasks={}", shape.ntasks)),
        Some(format!("--cpus-per-task={}", shape.cpus)),
        shape.nodes.map(|nodes| format!("--nodes={nodes}")),
        shape.ntasks_per_node.map(|most| format!("--ntasks-per-node={most}")),
        match shape.memory {
            Memory::Default => None,
            Memory::PerNodeMb(size) => Some(format!("--mem={size}M")),
            Memory::PerCpuMb(size) => Some(format!("--mem-per-cpu={size}M")),
            Memory::WholeNode => Some("--mem=0".into()),
        },
        (shape.gpus > 0 && !counts_its_gpus).then(|| format!("--gres=gpu:{kind}{}", shape.gpus)),
        shape.exclusive.then(|| "--exclusive".into()),
        (!shape.features.is_empty()).then(|| format!("--constraint={}", shape.features.join("&"))),
        (!order.partition.is_empty()).then(|| format!("--partition={}", order.partition)),
    ];
    arguments.into_iter().flatten().collect()
}

/// The last argument, which keeps a job off the machines that are set aside and off those that its user or the
/// site has excluded. A machine that the job names or has reserved stays open to it.
pub fn exclusion(order: &Order, site_arguments: &[String]) -> Option<String> {
    let given = [site_arguments, &order.settings.engine_args, &order.slurm_options].concat();
    let [excluded, named] = [("--exclude", "-x"), ("--nodelist", "-w")]
        .map(|(long, short)| value_of(&given, long, Some(short)).unwrap_or_default());
    let mut needed = hostlist::expand(&named);
    needed.extend(order.reserve.iter().flat_map(|reserve| reserve.machines.clone()));
    let avoided: Vec<String> = order.avoid.iter().filter(|name| !needed.contains(name)).cloned().collect();
    // With a slash, a list is the name of a file, to which nothing can be added.
    let can_add = !avoided.is_empty() && !excluded.contains('/') && !named.contains('/');
    let lists = format!("{excluded},{}", hostlist::compress(&avoided));
    can_add.then(|| format!("--exclude={}", lists.trim_start_matches(',')))
}

/// The value that the last of these arguments gives to an option, in any of its spellings.
pub fn value_of(arguments: &[String], long: &str, short: Option<&str>) -> Option<String> {
    let values = arguments.iter().enumerate().filter_map(|(place, argument)| {
        let rest = argument.strip_prefix(long).filter(|rest| rest.is_empty() || rest.starts_with('='));
        match rest.map(|rest| rest.trim_start_matches('=')).or_else(|| argument.strip_prefix(short?))? {
            "" => arguments.get(place + 1).cloned(),
            value => Some(value.to_owned()),
        }
    });
    values.into_iter().next_back()
}

/// Reads the answer of `sbatch --parsable`. Only a whole line is an id, since banners hold digits too.
pub fn outcome(success: bool, stdout: &str, stderr: &str) -> Submitted {
    let ids = stdout
        .lines()
        .filter_map(|line| line.trim().trim_start_matches("Submitted batch job ").split(';').next());
    let id = ids.into_iter().rfind(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit()));
    let words = stderr.replace("sbatch: error: ", "").replace("Batch job submission failed: ", "");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.to_lowercase().contains(phrase));
    match id {
        Some(id) if success => Submitted::Accepted { id: id.to_owned() },
        _ if success || words.is_empty() => Submitted::Unknown { words: "`sbatch` gave no job id".into() },
        _ if says(&IN_DOUBT) => Submitted::Unknown { words },
        _ if says(&PASSING) => Submitted::NotNow { words },
        _ => Submitted::Refused { words },
    }
}
