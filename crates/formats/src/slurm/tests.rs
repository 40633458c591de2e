use feira_core::model::engine::{EngineState, Submitted};
use feira_core::model::order::Outcome;
use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{Counted, Resources, Route, Schedule};
use feira_core::model::trial::TrialVerdict;
use feira_core::planning::plan::Plan;
use feira_core::planning::windows::{self, Filter};
use feira_core::{Instant, Span};

use super::accounts::Accounts;
use super::*;

const NOW: Instant = Instant::from_secs(1_000_000);
const CONFIG: &str = "SchedulerType = sched/backfill\nSchedulerParameters = bf_interval=8,bf_resolution=10\n\
    SelectTypeParameters = CR_CORE_MEMORY\nDefMemPerCPU = 500\n";
const NODES: &str = "\
NodeName=n1 CPUAlloc=6 CPUTot=8 Gres=(null) OS=Linux 6.1 #1 SMP RealMemory=9000 AllocMem=3000 State=MIXED ThreadsPerCore=2
NodeName=n2 CPUAlloc=2 CPUTot=8 Gres=gpu:a100:2(S:0-1) RealMemory=9000 AllocMem=1000 State=MIXED Reason=was State=DOWN
NodeName=n3 CPUAlloc=0 CPUTot=8 RealMemory=9000 AllocMem=0 State=IDLE+DRAIN
";
const PARTITIONS: &str = "\
PartitionName=paid AllowAccounts=rich Default=NO MaxTime=UNLIMITED Nodes=n[1-3] State=UP
PartitionName=main AllowAccounts=ALL Default=YES QoS=N/A MaxTime=2-00:00:00 Nodes=n[1-3] State=UP
";
const LIMITS: &str = "\
ClusterName=c Account=lab UserName=me(1000) Partition= DefAssoc=Yes GrpJobs=N(1) MaxJobs=9(1) MaxWallPJ=600 MaxTRESPJ=
QOS=normal(1) GrpJobs=N(0) MaxWallPJ= MaxTRESPJ=cpu=12 Account Limits= User Limits= \
    other(7)={MaxJobsPU=N(3) MaxTRESPU=cpu=30(20)} me(1000)={MaxJobsPU=N(1) MaxTRESPU=cpu=30(8),mem=N(4000)}
";

/// A row of `squeue` from the fields that differ from a pending job's of one CPU.
fn row(given: &[(&str, &str)]) -> String {
    let usual = [
        ("JobID", "1"),
        ("UserID", "7"),
        ("Partition", "main"),
        ("State", "PENDING"),
        ("PriorityLong", "5"),
        ("NumCPUs", "1"),
    ];
    let format = queue::format("m");
    let cells = format
        .split(',')
        .filter_map(|field| field.split_once(':'))
        .map(|(name, end)| {
            let value = given
                .iter()
                .chain(&usual)
                .find(|(field, _)| *field == name)
                .map_or("N/A", |(_, value)| value);
            format!("{value}{end}")
        });
    cells.collect::<String>() + "\n"
}

/// One poll's listings, of which a test changes some.
#[derive(Default)]
struct Poll<'a> {
    config: &'a str,
    rows: &'a [String],
    nodes: &'a str,
    partitions: &'a str,
    limits: &'a str,
    accounts: Accounts,
}

fn usual<'a>() -> Poll<'a> {
    Poll {
        config: CONFIG,
        nodes: NODES,
        partitions: PARTITIONS,
        limits: LIMITS,
        ..Poll::default()
    }
}

impl Poll<'_> {
    fn schedule(&self) -> Schedule {
        let listings = Listings {
            config: &Config::read(self.config),
            queue: &queue::read(&self.rows.concat(), "m").rows,
            nodes: self.nodes,
            partitions: self.partitions,
            reservations: "ReservationName=daily StartTime=1003600 EndTime=1007200 Nodes=n1 Flags=MAINT,DAILY\n",
            limits: self.limits,
            accounts: &self.accounts,
        };
        let submitter = Submitter {
            uid: 1000,
            qos: Some("normal".into()),
            ..Submitter::default()
        };
        listings.schedule(&submitter, |_| None, NOW)
    }

    /// The CPUs of each window that is open now, most first.
    fn open_cpus(&self) -> Vec<u32> {
        let windows = windows::list(&Plan::new(&self.schedule(), NOW), &Filter::default(), NOW);
        windows
            .into_iter()
            .filter(|window| window.start == NOW)
            .map(|window| window.free.cpus)
            .collect()
    }
}

fn schedule(config: &str, rows: &[String]) -> Schedule {
    Poll {
        config,
        rows,
        ..usual()
    }
    .schedule()
}

#[test]
fn nodes_partitions_and_limits_become_the_inventory() {
    let Schedule {
        inventory,
        quotas,
        reservations,
        ..
    } = schedule(CONFIG, &[]);
    let machines: Vec<_> = inventory
        .machines
        .iter()
        .map(|node| (node.capacity.gpus, node.gpu_type.as_deref(), node.down))
        .collect();
    assert_eq!(
        machines,
        [(0, None, false), (2, Some("a100"), false), (0, None, true)]
    );
    let [main, paid] = &inventory.partitions[..] else {
        panic!()
    };
    assert_eq!(
        (main.closed, paid.closed, main.default_memory),
        (false, true, Memory::PerCpuMb(500))
    );
    assert_eq!(
        (main.max_time, main.max_cpus),
        (Some(Span::HOUR * 10), Some(12))
    );
    assert_eq!(
        (inventory.traits.start_delay, inventory.traits.cpu_step),
        (Span::from_secs(10), Some(2))
    );
    let quotas: Vec<_> = quotas
        .iter()
        .map(|quota| (quota.counts, quota.limit, quota.used))
        .collect();
    assert_eq!(quotas, [(Counted::Jobs, 9, 1), (Counted::Cpus, 30, 8)]);
    assert_eq!(reservations[1].start, NOW + Span::HOUR * 25);
}

#[test]
fn job_on_several_nodes_takes_what_each_node_reports() {
    let running = [
        ("State", "RUNNING"),
        ("NumCPUs", "8"),
        ("NodeList", "n[1-2]"),
        ("tres-alloc", "cpu=8,mem=4000M,node=2"),
    ];
    let [job] = &schedule(CONFIG, &[row(&running)]).running[..] else {
        panic!()
    };
    let shares: Vec<_> = job.shares.iter().map(|share| share.resources).collect();
    assert_eq!(
        shares,
        [(6, 3000), (2, 1000)].map(|(cpus, memory_mb)| Resources {
            cpus,
            memory_mb,
            gpus: 0
        })
    );
}

#[test]
fn hidden_jobs_still_take_their_nodes_and_the_windows_say_so() {
    let plan = Plan::new(
        &schedule(&format!("{CONFIG}PrivateData = jobs,usage\n"), &[]),
        NOW,
    );
    let open = windows::list(&plan, &Filter::default(), NOW)
        .into_iter()
        .filter(|window| window.start == NOW);
    assert_eq!(
        open.map(|window| window.free.cpus).collect::<Vec<_>>(),
        [6, 2]
    );
    assert!(windows::caveat(&plan).is_some());
}

#[test]
fn only_jobs_in_line_are_pending_and_the_highest_priority_comes_first() {
    let rows = [
        row(&[("PriorityLong", "0"), ("Reason", "JobHeldUser")]),
        row(&[
            ("Dependency", "afterok:1(unfulfilled)"),
            ("Reason", "Dependency"),
        ]),
        row(&[
            ("Reason", "QOSMaxCpuPerUserLimit"),
            ("StartTime", "1000500"),
        ]),
        row(&[("ArrayTaskID", "4-20%5")]),
        row(&[
            ("PriorityLong", "9"),
            ("StartTime", "1000500"),
            ("SchedNodes", "n[1-2]"),
        ]),
    ];
    let pending = schedule(CONFIG, &rows).pending;
    let seen: Vec<_> = pending
        .into_iter()
        .map(|job| (job.planned.map(|plan| plan.machines), job.array_tasks))
        .collect();
    assert_eq!(seen, [(Some(vec![0, 1]), None), (None, Some(5))]);
}

#[test]
fn names_with_delimiters_shift_no_field_and_bad_rows_are_counted() {
    let text = [
        "Welcome to cluster 9\n".into(),
        row(&[("Name", "a|b\n2|c"), ("State", "NEW_STATE")]),
        row(&[("NumCPUs", "?")]),
    ]
    .concat();
    let read = queue::read(&text, "m");
    assert_eq!(
        (read.rows[0].name.as_str(), read.rows.len(), read.unreadable),
        ("a|b\n2|c", 1, 1)
    );
    assert_eq!(read.rows[0].engine_job().state, EngineState::Active);
}

#[test]
fn answer_of_sbatch_is_accepted_refused_postponed_or_unknown() {
    assert_eq!(
        sbatch::outcome(true, "Quota: 90 of 100\n42;alpha\n", ""),
        Submitted::Accepted { id: "42".into() }
    );
    let failed = |words| {
        sbatch::outcome(
            false,
            "",
            &format!("sbatch: error: Batch job submission failed: {words}"),
        )
    };
    assert!(matches!(
        failed("Socket timed out on send/recv operation"),
        Submitted::Unknown { .. }
    ));
    assert!(matches!(
        failed("QOSMaxSubmitJobPerUserLimit"),
        Submitted::NotNow { .. }
    ));
    assert_eq!(
        failed("Invalid qos specification"),
        Submitted::Refused {
            words: "Invalid qos specification".into()
        }
    );
}

#[test]
fn log_names_follow_slurms_patterns() {
    let name = LogName {
        job: 12,
        index: Some(3),
        name: "a/b",
        user: "me",
        host: "n1",
    };
    assert_eq!(
        name.fill("%x-%A_%3a.%j.%u.100%%.%q%"),
        "a_b-12_003.12_3.me.100%.%q%"
    );
}

#[test]
fn load_of_a_node_is_split_as_its_cpus_are_and_that_of_a_silent_one_is_unknown() {
    let running = [
        ("State", "RUNNING"),
        ("NumCPUs", "3"),
        ("NodeList", "n1"),
        ("tres-alloc", "cpu=3,node=1"),
    ];
    let mut schedule = schedule(CONFIG, &[row(&running)]);
    schedule.running[0].attempt = Some(feira_core::AttemptId(1));
    let nodes = NODES
        .replace("CPUTot=8", "CPUTot=8 CPULoad=4.00 FreeMem=2250")
        .replace("IDLE+DRAIN", "IDLE+NOT_RESPONDING");
    let seen = observations(&nodes, &schedule, 0)
        .into_iter()
        .map(|node| node.reading);
    assert_eq!(
        Vec::from_iter(seen.map(|reading| [reading.owner_cpu, reading.feira_cpu, reading.memory])),
        [
            [0.25, 0.25, 0.75].map(Some),
            [0.5, 0.0, 0.75].map(Some),
            [None; 3]
        ]
    );
}

#[test]
fn node_that_power_saving_has_switched_off_takes_jobs_once_it_could_have_started() {
    let states = [
        "IDLE+CLOUD+POWERED_DOWN",
        "IDLE+POWERING_UP+NOT_RESPONDING",
        "DOWN+POWERED_DOWN",
    ];
    let nodes = String::from_iter(
        (1..)
            .zip(states)
            .map(|(n, state)| format!("NodeName=n{n} CPUTot=8 State={state}\n")),
    );
    let schedule = Poll {
        config: "ResumeTimeout = 300 sec",
        nodes: &nodes,
        limits: "",
        ..usual()
    }
    .schedule();
    assert_eq!(
        Vec::from_iter(schedule.inventory.machines.iter().map(|node| node.down)),
        [false, false, true]
    );
    let slot =
        Plan::new(&schedule, NOW).earliest(0.into(), &Shape::default(), Span::MINUTE, NOW, NOW);
    assert_eq!(slot.unwrap().period.start, NOW + Span::from_secs(300));
}

#[test]
fn partitions_own_rules_cut_its_windows() {
    let running = [row(&[
        ("State", "RUNNING"),
        ("NumCPUs", "2"),
        ("NodeList", "n2"),
        ("tres-alloc", "cpu=2,node=1"),
    ])];
    let open_cpus = |rule: &str| {
        let partitions = &format!("PartitionName=main Default=YES Nodes=n2 State=UP {rule}\n");
        Poll {
            partitions,
            rows: &running,
            limits: "",
            ..usual()
        }
        .open_cpus()
    };
    assert_eq!(
        [open_cpus("Exclusive=NO"), open_cpus("MaxCPUsPerNode=6")],
        [[6], [4]]
    );
    for rule in [
        "ExclusiveUser=YES",
        "Exclusive=USER",
        "OverSubscribe=EXCLUSIVE",
        "OverSubscribe=NO Exclusive=NODE",
    ] {
        assert_eq!(open_cpus(rule), [0; 0], "{rule}");
    }
}

#[test]
fn hidden_nodes_are_taken_from_their_partitions_and_the_windows_say_so() {
    let running = [row(&[
        ("State", "RUNNING"),
        ("NumCPUs", "6"),
        ("NodeList", "n1"),
        ("tres-alloc", "cpu=6,node=1"),
    ])];
    let partitions = "PartitionName=main Default=YES Nodes=n[1-2] State=UP TotalCPUs=32 TRES=cpu=32,mem=8G,node=2\n";
    let poll = Poll {
        config: "PrivateData = nodes",
        nodes: "",
        partitions,
        rows: &running,
        limits: "",
        ..usual()
    };
    assert_eq!(poll.open_cpus(), [16, 10]);
    assert!(
        windows::caveat(&Plan::new(&poll.schedule(), NOW))
            .unwrap()
            .contains("hides its machines")
    );
}

#[test]
fn limits_and_partitions_go_by_a_jobs_own_account_and_qos() {
    let limits = format!(
        "{LIMITS}\
         ClusterName=c Account=rich UserName= Partition= GrpTRESMins=cpu=1000(700) GrpTRESRunMins=cpu=500(100)\n\
         ClusterName=c Account=heir UserName= Partition= ParentAccount=rich(3)\n\
         ClusterName=c Account=heir UserName=me(1000) Partition= DefAssoc=No\n\
         QOS=long(2) MaxWallPJ=20160 MaxTRESMinsPJ=cpu=99\n"
    );
    let accounts = Accounts::read(
        "lab||long,normal\nheir||normal\n",
        "long|PartitionTimeLimit|||mem=2T||\n",
    );
    let schedule = Poll {
        limits: &limits,
        accounts,
        ..usual()
    }
    .schedule();
    let inventory = &schedule.inventory;
    let route = |account, qos, partition| Route {
        partition,
        association: inventory.association(account, qos).unwrap(),
    };
    let longest = |route| inventory.limits(route).map(|limits| limits.time);
    assert_eq!(longest(route(None, None, 0)), Some(Some(Span::HOUR * 10)));
    assert_eq!(
        longest(route(None, Some("long"), 0)),
        Some(Some(Span::DAY * 14))
    );
    assert_eq!(
        inventory
            .limits(route(None, Some("long"), 0))
            .unwrap()
            .cpu_minutes,
        Some(99)
    );
    assert_eq!(
        (
            longest(route(None, None, 1)),
            longest(route(Some("heir"), None, 1))
        ),
        (None, Some(None))
    );
    assert_eq!(inventory.association(Some("heir"), Some("long")), None);
    // Nobody has used the QOS, so only `sacctmgr` tells of its cap.
    let cap = schedule
        .quotas
        .iter()
        .find(|quota| quota.name == "MaxTRESPU mem")
        .unwrap();
    assert!(cap.limit == 2 << 20 && cap.holds_for(route(None, Some("long"), 0)));

    let of_minutes = |route| {
        let quotas = schedule
            .quotas
            .iter()
            .filter(|it| it.counts == Counted::CpuMinutes && it.holds_for(route));
        Vec::from_iter(quotas.map(|quota| (quota.limit, quota.used)))
    };
    assert_eq!(
        (
            of_minutes(route(None, None, 0)),
            of_minutes(route(Some("heir"), None, 0))
        ),
        (vec![], vec![(500, 100), (200, 0)])
    );
}

#[test]
fn trial_is_taken_refused_or_unknown() {
    let said = "sbatch: Job 7 to start at 1 using 2 processors on nodes c1 in partition a; Bye";
    let taken = sbatch::try_out(&[], |_| Some((true, said.into())));
    assert_eq!(
        taken,
        TrialVerdict::Taken {
            partition: Some("a".into())
        }
    );
    let failed = |words| {
        sbatch::try_out(&[], |_| {
            Some((false, format!("allocation failure: {words}")))
        })
    };
    assert_eq!(
        failed("Invalid qos specification"),
        TrialVerdict::Refused {
            words: "Invalid qos specification".into()
        }
    );
    assert_eq!(
        failed("Unable to contact slurm controller (connect failure)"),
        TrialVerdict::Unknown
    );
    assert_eq!(
        failed("Required node not available (down, drained or reserved)"),
        TrialVerdict::Taken { partition: None }
    );
}

#[test]
fn ending_names_its_cause() {
    let causes = [
        ("OUT_OF_MEMORY", Outcome::Failed, "out of memory"),
        ("PREEMPTED", Outcome::Lost, "preempted"),
        ("NODE_FAIL", Outcome::Lost, "node failure"),
    ];
    for (state, expected, cause) in causes {
        let job = queue::read(&row(&[("State", state)]), "m").rows[0].engine_job();
        assert!(
            matches!(job.state, EngineState::Ended { outcome, words } if outcome == expected && words.contains(cause)),
            "{state}"
        );
    }
}

#[test]
fn allocation_is_read_from_a_batch_scripts_variables() {
    let variables = [
        ("SLURM_JOB_CPUS_PER_NODE", "8(x2),4"),
        ("SLURM_JOB_START_TIME", "100"),
        ("SLURM_JOB_END_TIME", "399"),
    ];
    let given = allocation(|name| {
        variables
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| (*value).into())
    });
    assert_eq!(
        (given.cpus, given.limit),
        (Some(20), Some(Span::MINUTE * 5))
    );
}

#[test]
fn failed_trial_of_named_nodes_does_not_count_if_the_job_needs_more() {
    let words = "Requested node configuration is not available";
    let tried = |nodes_used: &str| {
        sbatch::try_out(&["--nodelist=c[2-3]".into()], |arguments| match arguments {
            [] => Some((
                true,
                format!("Job 7 to start at 1 on nodes {nodes_used} in partition a"),
            )),
            _ => Some((false, format!("allocation failure: {words}"))),
        })
    };
    assert_eq!(tried("c[1-3]"), TrialVerdict::Taken { partition: None });
    assert_eq!(
        tried("c1,c4"),
        TrialVerdict::NoStart {
            words: words.into()
        }
    );
}
