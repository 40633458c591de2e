//! Finding the machines on which tasks fail that succeed elsewhere, and setting them aside.

use std::collections::{BTreeMap, BTreeSet};

use crate::sites::Sites;
use crate::sites::machine_state::{Fault, MachineState};
use crate::{Instant, SiteName, Span};

/// So many tasks in a row must fail on a machine before it is suspected.
const SUSPICIOUS: usize = 3;
/// How many of a machine's failures in a row are remembered.
const FAILURES_KEPT: usize = 30;
/// Elsewhere its tasks must succeed this many times as often as they fail.
const SOUND: u32 = 4;
/// The number of programs whose fortunes are remembered.
const PROGRAMS_KEPT: usize = 10_000;

/// What the tasks of one ended attempt say of the machine that ran them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence<'a> {
    /// The machine that the runner named.
    pub machine: Option<&'a String>,
    /// A number that is the same for jobs that run the same thing.
    pub program: u64,
    pub successes: u32,
    pub failures: u32,
}

/// The machines on which tasks keep failing, and how the same programs fare elsewhere.
#[derive(Debug, Default)]
pub(super) struct Suspects {
    machines: BTreeSet<(SiteName, String)>,
    programs: BTreeMap<u64, Fortunes>,
}

/// How the tasks of one program have fared on all machines.
#[derive(Debug, Default)]
struct Fortunes {
    successes: u32,
    failures: u32,
    succeeded_at: Instant,
    /// The machine of all successes, while that is only one.
    only_on: Option<(SiteName, String)>,
}

impl Suspects {
    pub fn forget_site(&mut self, name: &SiteName) {
        self.machines.retain(|(site, _)| site != name);
    }

    fn fortunes_of(&mut self, program: u64) -> &mut Fortunes {
        if self.programs.len() >= PROGRAMS_KEPT && !self.programs.contains_key(&program) {
            self.programs.pop_first();
        }
        self.programs.entry(program).or_default()
    }

    /// Whether enough of a machine's failures are of programs that have succeeded elsewhere
    /// meanwhile.
    fn is_at_fault(&self, key: &(SiteName, String), machine: &MachineState) -> bool {
        let succeeds_elsewhere = |program: &&u64| {
            let here = machine
                .failures
                .iter()
                .filter(|other| other == program)
                .count() as u32;
            self.programs.get(program).is_some_and(|fortunes| {
                let is_fresh = fortunes.succeeded_at + Span::MINUTE >= machine.failing_since;
                let elsewhere = fortunes.failures.saturating_sub(here);
                is_fresh
                    && fortunes.successes > 0
                    && fortunes.only_on.as_ref() != Some(key)
                    && elsewhere.saturating_mul(SOUND) <= fortunes.successes
            })
        };
        machine.failures.iter().filter(succeeds_elsewhere).count() >= SUSPICIOUS
    }
}

impl Sites {
    /// Learns from an ended attempt at a site, and sets aside each machine that now stands out.
    pub fn weigh_evidence(&mut self, name: &SiteName, evidence: Evidence<'_>, now: Instant) {
        let Evidence {
            program,
            successes,
            failures,
            ..
        } = evidence;
        let Some(site) = self
            .by_name
            .get_mut(name)
            .filter(|_| successes + failures > 0)
        else {
            return;
        };
        let only = site
            .machines
            .keys()
            .next()
            .filter(|_| site.plan.inventory.machines.len() == 1);
        let Some(key) = only
            .or(evidence.machine)
            .map(|machine| (name.clone(), machine.clone()))
        else {
            return;
        };
        let Some(machine) = site.machines.get_mut(&key.1) else {
            return;
        };

        let fortunes = self.suspects.fortunes_of(program);
        if successes > 0 {
            let is_the_only = fortunes.successes == 0 || fortunes.only_on.as_ref() == Some(&key);
            fortunes.only_on = is_the_only.then(|| key.clone());
            fortunes.successes = fortunes.successes.saturating_add(successes);
            fortunes.failures = fortunes.failures.saturating_add(failures);
            fortunes.succeeded_at = now;
            self.suspects.machines.remove(&key);
            if !machine.failures.is_empty() {
                self.changes.machines.insert(key);
            }
            machine.prove();
        } else {
            let counted = (failures as usize).min(SUSPICIOUS);
            fortunes.failures = fortunes.failures.saturating_add(counted as u32);
            machine.note_failures(program, counted, FAILURES_KEPT, now);
            if machine.failures.len() >= SUSPICIOUS {
                self.suspects.machines.insert(key);
            }
        }
        self.set_culprits_aside(program, now);
    }

    /// Sets aside each suspect whose failures, among them one of this program, are its own fault.
    fn set_culprits_aside(&mut self, program: u64, now: Instant) {
        let is_a_culprit = |key: &&(SiteName, String)| {
            let state = self[&key.0].machines.get(&key.1);
            state.is_some_and(|state| {
                state.failures.contains(&program) && self.suspects.is_at_fault(key, state)
            })
        };
        for key in Vec::from_iter(self.suspects.machines.iter().filter(is_a_culprit).cloned()) {
            let (site, machine) = &key;
            if let Some(state) = self.edit(site).machines.get_mut(machine)
                && state.aside(now).is_none()
            {
                state.set_aside(Fault::FailingJobs, now);
            }
            self.suspects.machines.remove(&key);
            self.changes.machines.insert(key);
        }
    }
}
