//! The options of `sbatch`, from Slurm 21.08 to 26.05, and what each can change.

use feira_core::model::request::Effect;

/// One option, found by its name, a unique start of its name, or its letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub name: &'static str,
    /// Whether the next word is its value. Some of the others take one after `=`.
    pub needs_value: bool,
    /// Where no field of a request stands for it.
    pub effect: Effect,
}

/// A name that ends in `=` needs a value.
const BY_EFFECT: [(Effect, &str); 3] = [
    (
        Effect::Nothing,
        "account= acctg-freq= array= chdir= comment= cpus-per-task= error= export= extra= ignore-pbs job-name= \
         kill-on-invalid-dep= mail-type= mail-user= mem= mem-per-cpu= no-requeue nodes= ntasks= ntasks-per-node= \
         open-mode= output= parsable partition= profile= quiet requeue tasks-per-node= time= verbose wckey= workdir=",
    ),
    (
        Effect::Result,
        "cluster-constraint= clusters= container= container-id= core-spec= cores-per-socket= cpu-freq= cpus-per-gpu= \
         distribution= exclusive export-file= get-user-env gid= gpu-bind= gpu-freq= gpus= \
         gpus-per-node= gpus-per-task= gres= gres-flags= help hint= input= mcs-label= mem-bind= mem-per-gpu= \
         network= no-kill ntasks-per-core= ntasks-per-gpu= ntasks-per-socket= oom-kill-step overcommit \
         oversubscribe power= prefer= propagate qos= resv-ports signal= sockets-per-node= spread-job stepmgr \
         test-only thread-spec= threads-per-core= time-min= tmp= tres-bind= tres-per-task= uid= usage \
         use-min-nodes version wait wait-all-nodes= wrap=",
    ),
    (
        Effect::Start,
        "batch= bb= bbf= begin= consolidate-segments constraint= contiguous deadline= delay-boot= dependency= \
         exclude= extra-node-info= gpus-per-socket= hold licenses= mincpus= nice nodefile= nodelist= priority= reboot \
         reservation= resources= segment= spread-segments switches=",
    ),
];

/// The variables that set an option, where one is not named `SBATCH_` and the option in capitals.
const VARIABLES: &str = "SBATCH_ARRAY_INX:array SBATCH_BURST_BUFFER:bb SBATCH_CPU_FREQ_REQ:cpu-freq \
    SBATCH_MEM_PER_NODE:mem SBATCH_REQ_SWITCH:switches SBATCH_SEGMENT_SIZE:segment SBATCH_TIMELIMIT:time \
    SLURM_CLUSTERS:clusters SLURM_HINT:hint";
/// The options whose variables are so named.
const WITH_VARIABLES: &str = "account acctg-freq batch cluster-constraint clusters consolidate-segments constraint \
    container container-id core-spec cpus-per-gpu delay-boot distribution error exclusive export get-user-env \
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name mem-bind \
    mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output overcommit partition power profile qos \
    requeue reservation signal spread-job spread-segments thread-spec threads-per-core tres-bind tres-per-task \
    use-min-nodes wait wait-all-nodes wckey";

/// Options of which a job takes one. In Slurm, one that is written out beats the variable of
/// another.
const RIVALS: [&[&str]; 5] = [
    &["mem", "mem-per-cpu", "mem-per-gpu"],
    &["cpus-per-task", "cpus-per-gpu", "tres-per-task"],
    &[
        "hint",
        "threads-per-core",
        "ntasks-per-core",
        "extra-node-info",
    ],
    &["core-spec", "thread-spec"],
    &["exclusive", "oversubscribe"],
];

const LETTERS: &str = "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir \
    d:dependency e:error F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters \
    m:distribution N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe \
    t:time V:version v:verbose W:wait w:nodelist x:exclude";

fn all() -> impl Iterator<Item = Known> {
    BY_EFFECT.iter().flat_map(|&(effect, names)| {
        let known = move |name: &'static str| Known {
            name: name.trim_end_matches('='),
            needs_value: name.ends_with('='),
            effect,
        };
        names.split_whitespace().map(known)
    })
}

/// The option that a variable sets.
pub fn by_variable(variable: &str) -> Option<Known> {
    let irregular = VARIABLES
        .split_whitespace()
        .find_map(|pair| pair.strip_prefix(variable)?.strip_prefix(':'));
    let name = irregular.or_else(|| {
        let capitals = variable.strip_prefix("SBATCH_")?;
        WITH_VARIABLES
            .split_whitespace()
            .find(|name| name.to_uppercase().replace('-', "_") == capitals)
    })?;
    all().find(|known| known.name == name)
}

/// The other options that say the same thing in another way.
pub fn rivals(name: &str) -> impl Iterator<Item = &'static str> {
    let group = RIVALS
        .into_iter()
        .find(|group| group.contains(&name))
        .unwrap_or_default();
    group.iter().copied().filter(move |other| *other != name)
}

pub fn by_letter(letter: char) -> Option<Known> {
    let name = LETTERS
        .split_whitespace()
        .find_map(|pair| pair.strip_prefix(letter)?.strip_prefix(':'))?;
    all().find(|known| known.name == name)
}

/// The option of this name, or None for one that is like no other, since a site's plugins can add
/// their own.
pub fn by_name(name: &str) -> Result<Option<Known>, String> {
    let longer: Vec<Known> = all().filter(|known| known.name.starts_with(name)).collect();
    if let Some(exact) = longer
        .iter()
        .find(|known| known.name == name || longer.len() == 1)
    {
        return Ok(Some(*exact));
    }
    if let [first, second, ..] = longer[..] {
        return Err(format!(
            "`--{name}` could be `--{}` or `--{}`; write it out",
            first.name, second.name
        ));
    }
    let plain: String = name
        .chars()
        .take(40)
        .collect::<String>()
        .to_lowercase()
        .replace('_', "-");
    let distances = all().map(|known| (strsim::osa_distance(&plain, known.name), known.name));
    match distances
        .min()
        .filter(|(distance, _)| *distance <= if plain.len() > 7 { 2 } else { 1 })
    {
        Some((_, meant)) => Err(format!(
            "`sbatch` has no `--{name}`; did you mean `--{meant}`?"
        )),
        None => Ok(None),
    }
}
