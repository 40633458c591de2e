//! The options of `sbatch`, from Slurm 21.08 to 25.05, and what each can change.

use feira_core::request::Effect;

/// One option, found by its name, a unique start of its name, or its letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub name: &'static str,
    /// Whether the next word is its value. Some of the others take one after `=`.
    pub needs_value: bool,
    /// If it is passed on.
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
        "container= container-id= core-spec= cores-per-socket= cpu-freq= distribution= exclusive export-file= \
         extra-node-info= get-user-env gid= gpu-bind= gpu-freq= gpus= gpus-per-node= gpus-per-task= gres= \
         gres-flags= help hint= input= mcs-label= mem-bind= mem-per-gpu= network= no-kill ntasks-per-core= \
         ntasks-per-socket= oom-kill-step overcommit oversubscribe power= prefer= propagate qos= resv-ports \
         signal= sockets-per-node= spread-job stepmgr test-only thread-spec= threads-per-core= time-min= tmp= \
         tres-bind= uid= usage use-min-nodes version wait wait-all-nodes= wrap=",
    ),
    (
        Effect::Start,
        "batch= bb= bbf= begin= cluster-constraint= clusters= constraint= contiguous cpus-per-gpu= deadline= \
         delay-boot= dependency= exclude= gpus-per-socket= hold licenses= mincpus= nice nodefile= nodelist= \
         ntasks-per-gpu= priority= reboot reservation= segment= switches= tres-per-task=",
    ),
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

pub fn by_letter(letter: char) -> Option<Known> {
    let name = LETTERS.split_whitespace().find_map(|pair| pair.strip_prefix(letter)?.strip_prefix(':'))?;
    all().find(|known| known.name == name)
}

/// None for an option that is like no other, since a site's plugins can add their own.
pub fn by_name(name: &str) -> Result<Option<Known>, String> {
    let longer: Vec<Known> = all().filter(|known| known.name.starts_with(name)).collect();
    if let Some(exact) = longer.iter().find(|known| known.name == name || longer.len() == 1) {
        return Ok(Some(*exact));
    }
    if let [first, second, ..] = longer[..] {
        return Err(format!("`--{name}` could be `--{}` or `--{}`; write it out", first.name, second.name));
    }
    let plain: String = name.chars().take(40).collect::<String>().to_lowercase().replace('_', "-");
    let distances = all().map(|known| (strsim::osa_distance(&plain, known.name), known.name));
    match distances.min().filter(|(distance, _)| *distance <= if plain.len() > 7 { 2 } else { 1 }) {
        Some((_, meant)) => Err(format!("`sbatch` has no `--{name}`; did you mean `--{meant}`?")),
        None => Ok(None),
    }
}
