//! A workstation's owner: when they count as there, and what a job then does.

use serde::{Deserialize, Serialize};

use crate::model::monitor::Presence;
use crate::model::request::{Memory, Shape};
use crate::{Instant, Span};

/// Use of CPUs or GPUs that is shorter than this is a timer's or a daemon's.
const BLIP: Span = Span::from_secs(3);
/// How long such use counts after its end.
const AFTERGLOW: Span = Span::from_secs(5);
/// A desktop that only draws itself stays below this.
const BUSY_GPU: f64 = 0.25;
/// What a small job may take beyond its request, since an interpreter alone can need that much.
const SPARE_MEMORY_MB: u64 = 64;

/// How a site keeps out of its owner's way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdlePolicy {
    /// How long input counts.
    pub idle_after: Span,
    /// How many CPUs other programs must keep busy to count as the owner.
    pub owner_cpus: f64,
    /// The longest pause of a job.
    pub move_after: Span,
}

/// What one look at a machine shows of anybody but Feira.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    /// The owner, or a script of theirs, says that they are there.
    pub declared: bool,
    /// Somebody has a desktop open whose keyboard and mouse cannot be watched.
    pub unwatched_desktop: bool,
    pub input_at: Option<Instant>,
    /// When somebody last typed in a login terminal.
    pub typed_at: Option<Instant>,
    /// The CPUs that others have used since the last look.
    pub cpus: f64,
    /// The load of the busiest GPU, from 0 to 1.
    pub gpu_load: f64,
}

/// Tells from one look after another whether the owner is there.
#[derive(Clone, Debug)]
pub struct Watch {
    idle_policy: IdlePolicy,
    looked_at: Instant,
    cpu: Load,
    gpu: Load,
}

/// The owner's use of one kind of processor.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    /// Grows while it is busy and shrinks while it is not, so that use with short breaks adds up.
    lasted: Span,
    counts_until: Instant,
    /// Whether it has ever been seen quiet. Until then, nobody knows for how long it has been busy.
    seen_quiet: bool,
}

/// The time for which an attempt stands still.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pause {
    /// The length of the pauses that are over.
    pub past: Span,
    pub since: Option<Instant>,
}

/// What becomes of an attempt's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    RunOn,
    StandStill,
    Continue,
    Leave,
}

impl Default for IdlePolicy {
    fn default() -> Self {
        Self {
            idle_after: Span::MINUTE * 5,
            owner_cpus: 0.5,
            move_after: Span::MINUTE * 5,
        }
    }
}

impl Watch {
    /// A watch for a machine of which nothing is known, so that use counts from the first look.
    pub fn new(idle_policy: IdlePolicy, now: Instant) -> Self {
        Self {
            idle_policy,
            looked_at: now,
            cpu: Load::default(),
            gpu: Load::default(),
        }
    }

    /// A watch for a machine that has just been found idle.
    pub fn of_an_idle_machine(idle_policy: IdlePolicy, now: Instant) -> Self {
        let quiet = Load {
            seen_quiet: true,
            ..Load::default()
        };
        Self {
            cpu: quiet,
            gpu: quiet,
            ..Self::new(idle_policy, now)
        }
    }

    /// Takes the signs of one look, and gives None if the owner is away.
    pub fn handle_signs(&mut self, signs: &Signs, now: Instant) -> Option<Presence> {
        let passed = now - std::mem::replace(&mut self.looked_at, now);
        let lately =
            |at: Option<Instant>| at.is_some_and(|at| now - at < self.idle_policy.idle_after);
        let found = [
            (signs.declared || lately(signs.input_at), Presence::Input),
            (
                signs.unwatched_desktop || lately(signs.typed_at),
                Presence::Login,
            ),
            (
                self.cpu
                    .counts(signs.cpus >= self.idle_policy.owner_cpus, passed, now),
                Presence::Cpu,
            ),
            (
                self.gpu.counts(signs.gpu_load >= BUSY_GPU, passed, now),
                Presence::Gpu,
            ),
        ];
        found
            .into_iter()
            .find_map(|(shows, presence)| shows.then_some(presence))
    }
}

impl Load {
    fn counts(&mut self, busy: bool, passed: Span, now: Instant) -> bool {
        self.lasted = if busy {
            (self.lasted + passed).min(BLIP)
        } else {
            self.lasted - passed
        };
        self.seen_quiet |= !busy;
        if busy && self.lasted == BLIP {
            self.counts_until = now + AFTERGLOW;
        }
        !self.seen_quiet || now < self.counts_until
    }
}

impl Pause {
    pub fn handle_owner(
        &mut self,
        is_there: bool,
        idle_policy: &IdlePolicy,
        now: Instant,
    ) -> Reaction {
        let reaction = self.handle_suspension(is_there, now);
        match self.since {
            Some(since) if now - since >= idle_policy.move_after => Reaction::Leave,
            _ => reaction,
        }
    }

    /// Follows an engine that suspends the attempt, which it may do for any time.
    pub fn handle_suspension(&mut self, is_suspended: bool, now: Instant) -> Reaction {
        if is_suspended {
            self.since.get_or_insert(now);
            Reaction::StandStill
        } else if self.end(now) {
            Reaction::Continue
        } else {
            Reaction::RunOn
        }
    }

    /// Ends the pause, and says whether there was one.
    pub fn end(&mut self, now: Instant) -> bool {
        self.past = self.total(now);
        self.since.take().is_some()
    }

    pub fn total(&self, now: Instant) -> Span {
        self.past + self.since.map_or(Span::ZERO, |since| now - since)
    }
}

/// What a task on one machine asked for, if it holds so much more that it must be stopped.
pub fn outgrown_memory_mb(shape: &Shape, held_mb: u64) -> Option<u64> {
    let asked = match shape.memory {
        Memory::PerNodeMb(size) => size,
        Memory::PerCpuMb(each) => each.saturating_mul(shape.total_cpus()),
        Memory::Default | Memory::WholeNode => return None,
    };
    (held_mb > asked.saturating_add((asked / 2).max(SPARE_MEMORY_MB))).then_some(asked)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A look a second: `#` is a busy CPU in what is given, and the owner in what is returned.
    fn judged(mut watch: Watch, looks: &str) -> String {
        let seen = looks.chars().zip(1..).map(|(look, second)| {
            let signs = Signs {
                cpus: if look == '#' { 1.0 } else { 0.1 },
                ..Signs::default()
            };
            watch
                .handle_signs(&signs, Instant::from_secs(second))
                .map_or('.', |_| '#')
        });
        seen.collect()
    }

    #[test]
    fn lasting_use_counts_for_some_seconds_more_and_a_blip_does_not() {
        let idle = || Watch::of_an_idle_machine(IdlePolicy::default(), Instant::default());
        assert_eq!(judged(idle(), "##...#..####......"), "..........######..");
        assert_eq!(judged(idle(), "##.##.##."), "....#####");
        assert_eq!(
            judged(
                Watch::new(IdlePolicy::default(), Instant::default()),
                "#..#."
            ),
            "#...."
        );
    }

    #[test]
    fn input_counts_for_as_long_as_the_owner_has_said() {
        let mut watch = Watch::new(IdlePolicy::default(), Instant::default());
        let signs = Signs {
            typed_at: Some(Instant::from_secs(10)),
            ..Signs::default()
        };
        let found = [309, 310].map(|second| watch.handle_signs(&signs, Instant::from_secs(second)));
        assert_eq!(found, [Some(Presence::Login), None]);
    }

    #[test]
    fn pauses_add_up_but_only_a_long_one_moves_the_job() {
        let mut pause = Pause::default();
        let turns = [
            (0, false),
            (10, true),
            (210, false),
            (300, true),
            (599, true),
            (600, true),
        ]
        .map(|(second, there)| {
            pause.handle_owner(there, &IdlePolicy::default(), Instant::from_secs(second))
        });
        use Reaction::*;
        assert_eq!(
            turns,
            [RunOn, StandStill, Continue, StandStill, StandStill, Leave]
        );
        assert_eq!(pause.total(Instant::from_secs(600)), Span::from_secs(500));
    }

    #[test]
    fn only_a_task_far_over_its_memory_is_stopped() {
        let check = |memory, held| {
            outgrown_memory_mb(
                &Shape {
                    memory,
                    cpus: Some(2),
                    ..Shape::default()
                },
                held,
            )
        };
        assert_eq!(
            [1500, 1501].map(|held| check(Memory::PerCpuMb(500), held)),
            [None, Some(1000)]
        );
        assert_eq!(
            [74, 75].map(|held| check(Memory::PerNodeMb(10), held)),
            [None, Some(10)]
        );
        assert_eq!(check(Memory::Default, u64::MAX), None);
    }
}
