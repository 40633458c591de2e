use feira_core::model::engine::{EngineState, Submitted};
use feira_core::model::order::Outcome;
use feira_core::{AttemptId, Instant, Span};
use serde_json::{Value, json};

use super::submit::{Description, outcome};
use super::{Ad, Pool, states};

fn ads(list: Value) -> Vec<Ad> {
    Ad::list(&list.to_string()).unwrap()
}

fn description(changes: Value, command: &[&str]) -> Result<String, String> {
    let mut order = json!({"attempt": 1, "job": 1, "name": "x", "user": "ana", "resources": {}, "partition": "",
        "tasks": {"first": 0, "count": 1}, "task_limit_s": 60, "limit_s": 60, "expires_at": "2030-01-01T00:00:00Z",
        "place": "origin", "settings": {}, "slurm_options": []});
    order
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    let order = feira_api::wire::OrderFields::deserialize(order).unwrap();
    let command = Vec::from_iter(command.iter().map(|word| (*word).to_owned()));
    let description = Description {
        order: &order,
        label: "t",
        command: &command,
        site_commands: &[],
        transfer: None,
    };
    description.text().map_err(|error| error.0)
}

#[test]
fn schedule_counts_other_access_points_jobs_and_not_those_that_are_passed_over() {
    let slots = ads(json!([
        {"Name": "slot1_2@b", "SlotType": "Dynamic", "State": "Claimed", "Activity": "Busy", "Cpus": 3, "GlobalJobId": "far#1"},
        {"Name": "slot1_1@b", "SlotType": "Dynamic", "State": "Claimed", "Activity": "Busy", "Cpus": 2, "GlobalJobId": "here#1"},
        {"Name": "slot1@b", "SlotType": "Partitionable", "State": "Unclaimed", "Cpus": 3, "TotalSlotCpus": 8.0,
            "TotalSlotMemory": 100, "TotalCpus": 8, "TotalLoadAvg": 4},
        {"Name": "slot1@a", "SlotType": "Static", "State": "Owner", "Cpus": 4},
    ]));
    let jobs = ads(json!([
        {"ClusterId": 1, "JobStatus": 2, "GlobalJobId": "here#1", "RemoteHost": "slot1_1@b", "requestcpus": 2,
            "RequestMemory": "/Expr(MemoryUsage)/", "JobCurrentStartDate": 900, "AllowedJobDuration": 600},
        {"ClusterId": 2, "JobStatus": 1, "RequestCpus": 4, "EnteredCurrentStatus": 1},
        {"ClusterId": 2, "JobStatus": 1, "RequestCpus": 4, "EnteredCurrentStatus": 1},
        {"ClusterId": 3, "JobStatus": 1, "RequestCpus": 3, "EnteredCurrentStatus": 1},
        {"ClusterId": 4, "JobStatus": 1, "RequestCpus": 1, "EnteredCurrentStatus": 999, "JobPrio": 5},
        {"ClusterId": 5, "JobStatus": 5},
        {"ClusterId": 6, "JobStatus": 1, "JobUniverse": 7},
    ]));
    let at = |secs| Instant::default() + Span::from_secs(secs);
    let pool = Pool {
        slots: &slots,
        jobs: &jobs,
        cycle: Span::MINUTE,
    };
    let schedule = pool.schedule(
        |job| (job.count(&["ClusterId"]) == Some(1)).then_some(AttemptId(7)),
        at(1000),
    );

    let machines = schedule
        .inventory
        .machines
        .iter()
        .map(|it| (&*it.name, it.capacity.cpus, it.down));
    assert_eq!(
        Vec::from_iter(machines),
        [("slot1@a", 4, true), ("slot1@b", 8, false)]
    );
    let running = schedule
        .running
        .iter()
        .map(|it| (it.shares[0].machine, it.shares[0].resources.cpus, it.until));
    assert_eq!(
        Vec::from_iter(running),
        [(1, 2, Some(at(1500))), (1, 3, None)]
    );
    let pending = schedule
        .pending
        .iter()
        .map(|it| (it.shape.cpus_per_task(), it.array_tasks));
    assert_eq!(Vec::from_iter(pending), [(1, None), (4, Some(2))]);
    let reading = &pool.observations(&schedule, 0)[1].reading;
    assert_eq!(
        (reading.feira_cpu, reading.owner_cpu),
        (Some(0.2), Some(0.3))
    );
}

#[test]
fn held_job_has_ended_unless_a_person_holds_it_before_its_start() {
    let ours = "The job attribute PeriodicRemove expression evaluated to TRUE";
    for (mut ad, expected) in [
        (json!({"JobStatus": 5, "HoldReasonCode": 1}), None),
        (json!({"JobStatus": 1, "LastHoldReasonCode": 1}), None),
        (
            json!({"JobStatus": 5, "HoldReasonCode": 1, "NumJobStarts": 1}),
            Some(Outcome::Lost),
        ),
        (
            json!({"JobStatus": 1, "NumJobStarts": 1}),
            Some(Outcome::Lost),
        ),
        (
            json!({"JobStatus": 5, "HoldReasonCode": 6}),
            Some(Outcome::Refused),
        ),
        (
            json!({"JobStatus": 5, "HoldReasonCode": 34}),
            Some(Outcome::Failed),
        ),
        (
            json!({"JobStatus": 3, "LastHoldReasonCode": 47, "RemoveReason": ours}),
            Some(Outcome::TimedOut),
        ),
        (
            json!({"JobStatus": 3, "RemoveReason": "via condor_rm (by user ana)"}),
            Some(Outcome::Cancelled),
        ),
        (
            json!({"JobStatus": 4, "ExitCode": 3}),
            Some(Outcome::Finished),
        ),
    ] {
        (ad["ClusterId"], ad["ProcId"]) = (json!(1), json!(0));
        let found = match states::engine_job(&ads(json!([ad]))[0]).unwrap().state {
            EngineState::Ended { outcome, .. } => Some(outcome),
            EngineState::Queued { .. } => None,
            EngineState::Active => panic!("{ad}"),
        };
        assert_eq!(found, expected, "{ad}");
    }
}

#[test]
fn hold_for_too_much_use_names_what_to_ask_for() {
    for (subcode, advice) in [(102, "`--mem`"), (104, "request_disk")] {
        let ad = json!([{"ClusterId": 1, "ProcId": 0, "JobStatus": 5, "HoldReasonCode": 34, "HoldReasonSubCode": subcode}]);
        let state = states::engine_job(&ads(ad)[0]).unwrap().state;
        assert!(
            matches!(&state, EngineState::Ended { words, .. } if words.contains(advice)),
            "{state:?}"
        );
    }
}

#[test]
fn text_stays_text_in_a_description() {
    let text = description(json!({}), &["/a $(b)/feira", "it's \"x\"", ""]).unwrap();
    assert!(
        text.contains("executable = /a $(DOLLAR)(b)/feira\narguments = \"'it''s \"\"x\"\"' ''\"\n"),
        "{text}"
    );
    for path in ["/a\nqueue", "/$$(Name)"] {
        assert!(
            description(json!({}), &[path])
                .unwrap_err()
                .contains("cannot be given")
        );
    }
    let given =
        |argument| description(json!({"settings": {"engine_args": [argument]}}), &["feira"]);
    for argument in ["a=b\nqueue", "queue 5", "queue=1", "--account=x", "a=b\\"] {
        assert!(
            given(argument)
                .unwrap_err()
                .contains("is no HTCondor submit command"),
            "{argument}"
        );
    }
    assert!(
        given("Executable=/bin/sh")
            .unwrap_err()
            .contains("sets `Executable` itself")
    );
    assert!(
        description(json!({"resources": {"nodes": 2}}), &["feira"])
            .unwrap_err()
            .contains("`--nodes`")
    );
}

#[test]
fn users_requirements_add_to_those_that_avoid_a_machine() {
    let changes =
        json!({"avoid": ["slot1@a.b"], "settings": {"engine_args": ["Requirements = x || y"]}});
    let line =
        "requirements = !regexp(\"^slot1(_[0-9]+)?@a[.]b$(DOLLAR)\", TARGET.Name) && (x || y)\n";
    assert!(description(changes, &["feira"]).unwrap().contains(line));
}

#[test]
fn only_an_answer_that_cannot_change_is_a_refusal() {
    assert_eq!(
        outcome(true, "Welcome - 1.2\n13.0 - 13.0\n", ""),
        Submitted::Accepted { id: "13.0".into() }
    );
    let failed = |words| outcome(false, "", words);
    let commit = "ERROR: Failed to commit job submission into the queue.";
    assert!(matches!(
        failed("ERROR: Can't find address of local schedd"),
        Submitted::NotNow { .. }
    ));
    assert!(matches!(failed(commit), Submitted::Unknown { .. }));
    assert!(matches!(
        failed(&format!("{commit}; ERROR: Name a project")),
        Submitted::Refused { .. }
    ));
}
