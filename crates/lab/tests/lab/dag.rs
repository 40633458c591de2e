use feira_formats::graph::{Edge, Graph, Task};
use feira_lab::dag::check::{check, robustness};
use feira_lab::dag::{self, ALGORITHMS, Figures, Kind, Model, Platform, Tuning};
use feira_lab::policy::{Error, GraphPolicy, Problem, Step, run_dag};
use feira_lab::source::Sources;
use proptest::prelude::*;

use crate::{file, seeded};

/// `a` takes 1 s, and needs 5 s to pass its data to `b` or `c`, which take 10 s.
const FORK: &str = r#"{"cost": {"a": [1, 1], "b": [10, 10], "c": [10, 10]}, "edges": [["a", "b", 5], ["a", "c", 5]]}"#;

fn fork(platform: &Platform) -> Problem {
    platform
        .problem(
            &Sources::default().graph(file(FORK).path(), 0).unwrap(),
            None,
        )
        .unwrap()
}

fn makespan(problem: &Problem, algorithm: &str) -> f64 {
    dag::plan(problem, algorithm, &Tuning::default())
        .unwrap()
        .makespan_s()
}

#[test]
fn a_duplicate_saves_a_transfer_and_logp_holds_both_ends() {
    let problem = fork(&Platform::default());
    assert_eq!(
        [
            makespan(&problem, "heft"),
            makespan(&problem, "duplication")
        ],
        [16.0, 11.0]
    );
    // The second child's message waits until the first has run, unless it is sent first.
    let problem = fork(&Platform {
        model: Some(Model::LogP),
        send_s: 2.0,
        receive_s: 1.0,
        ..Platform::default()
    });
    assert_eq!(makespan(&problem, "heft"), 21.0);
    assert_eq!(
        Figures::of(
            &problem,
            &dag::plan(&problem, "heft", &Tuning::default()).unwrap()
        )
        .lower_bound_s,
        11.0
    );
}

#[test]
fn the_checker_finds_each_kind_of_fault() {
    let problem = fork(&Platform::default());
    let fault = |spoil: fn(&mut Vec<dag::Activity>)| {
        let mut plan = dag::plan(&problem, "heft", &Tuning::default()).unwrap();
        spoil(&mut plan.activities);
        check(&problem, &plan).unwrap_err().to_string()
    };
    assert!(fault(|plan| plan[2].start = 5.0).contains("before the data of `a`"));
    assert!(fault(|plan| plan[2].machine = 0).contains("overlap on machine 0"));
    assert!(fault(|plan| plan[2].end = 15.0).contains("less than its 10 s"));
    assert!(fault(|plan| plan.truncate(2)).contains("`c` never runs"));
}

struct Steps(&'static [(usize, usize)]);

impl GraphPolicy for Steps {
    fn plan(&mut self, _: &Problem) -> Result<Vec<Step>, Error> {
        Ok(self
            .0
            .iter()
            .map(|&(task, machine)| Step::new(task, machine))
            .collect())
    }
}

#[test]
fn a_policy_in_rust_runs_and_is_held_to_the_rules() {
    let run = |steps| run_dag(file(FORK).path(), None, Steps(steps));
    assert_eq!(
        run(&[(0, 0), (0, 1), (1, 0), (2, 1)]).unwrap()["makespan_s"],
        11.0
    );
    assert!(
        run(&[(1, 0)])
            .unwrap_err()
            .to_string()
            .contains("puts `b` before its parent `a`")
    );
    assert!(
        run(&[(0, 2)])
            .unwrap_err()
            .to_string()
            .contains("machine 2 of 2")
    );

    let platform = file("send_s = 2\nreceive_s = 1\nmodel = 'logp'");
    let sent_first = run_dag(
        file(FORK).path(),
        Some(platform.path()),
        Steps(&[(0, 0), (2, 1), (1, 0)]),
    );
    assert_eq!(sent_first.unwrap()["makespan_s"], 19.0);
}

#[test]
fn generated_graphs_have_their_shapes() {
    for (shape, tasks, edges) in [
        ("fork-join:10", 10, 16),
        ("tree:15", 15, 14),
        ("diamond:10", 9, 12),
        ("gauss:14", 14, 19),
    ] {
        let graph = Sources::default().graph(shape.as_ref(), 1).unwrap();
        assert_eq!(
            (graph.tasks.len(), graph.edges.len()),
            (tasks, edges),
            "{shape}"
        );
    }
    let random = |seed| {
        Sources::default()
            .graph("random:50".as_ref(), seed)
            .unwrap()
    };
    assert!(random(1) == random(1) && random(1) != random(2));
}

fn graphs() -> impl Strategy<Value = Graph> {
    prop::collection::vec(
        (
            0..9u8,
            prop::collection::vec((any::<prop::sample::Index>(), 0..9u8), 0..4),
        ),
        1..14,
    )
    .prop_map(|tasks| {
        let mut graph = Graph {
            sizes_are_times: true,
            ..Graph::default()
        };
        for (child, (runtime, parents)) in tasks.into_iter().enumerate() {
            let parents = parents
                .iter()
                .filter(|_| child > 0)
                .map(|(parent, size)| (parent.index(child), f64::from(*size)));
            let parents = std::collections::BTreeMap::from_iter(parents).into_iter();
            graph.edges.extend(parents.map(|(parent, size)| Edge {
                parent,
                child,
                size,
            }));
            graph.tasks.push(Task {
                name: child.to_string(),
                runtime_s: runtime.into(),
                costs_s: Vec::new(),
            });
        }
        graph
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn plans_are_sound_no_shorter_than_the_bound_and_replay_as_planned(
        graph in graphs(),
        speeds in prop::collection::vec((1..4u8).prop_map(f64::from), 1..5),
        model in prop::sample::select(&[Model::Latency, Model::LogP][..]),
        (bandwidth, send_s) in (prop::sample::select(&[1.0, f64::INFINITY][..]), prop::sample::select(&[0.0, 0.5][..])),
    ) {
        let platform = Platform { speeds, bandwidth: Some(bandwidth), send_s, receive_s: 0.25, ..Platform::default() };
        let problem = platform.problem(&graph, Some(model)).unwrap();
        let tuning = Tuning { budget: 100_000, ..Tuning::default() };
        let best = dag::plan(&problem, "best", &tuning).unwrap().makespan_s();
        for (algorithm, _) in ALGORITHMS {
            let plan = dag::plan(&problem, algorithm, &tuning).unwrap();
            let found = Figures::of(&problem, &plan);
            prop_assert!(found.tight_bound_s <= best + 1e-9 && best <= found.makespan_s, "{algorithm} {best} {found:?}");
            let replayed = robustness(&problem, &plan, 0.0, 1, 0).unwrap().mean_makespan_s;
            prop_assert!((replayed - found.makespan_s).abs() < 1e-9, "{algorithm} {replayed} {found:?}");
            prop_assert!(model == Model::LogP || plan.activities.iter().all(|activity| activity.kind == Kind::Run));
        }
    }
}
