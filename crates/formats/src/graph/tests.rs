use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// One graph in each format: `a` takes 2 s and passes 30 to `b`, which takes 5 s.
const WF_1_5: &str = r#"{"workflow": {"specification": {
  "tasks": [{"id": "a", "name": "x", "children": ["b"], "outputFiles": ["f", "log"]},
            {"id": "b", "name": "x", "parents": ["a"], "inputFiles": ["f"]}],
  "files": [{"id": "f", "sizeInBytes": 30}, {"id": "log", "sizeInBytes": 7}]},
  "execution": {"tasks": [{"id": "b", "runtimeInSeconds": 5}, {"id": "a", "runtimeInSeconds": 2}]}}}"#;
const WF_1_3: &str = r#"{"workflow": {"tasks": [
  {"name": "a", "id": "1", "runtime": 2, "files": [{"link": "output", "name": "f", "size": 30}]},
  {"name": "b", "id": "2", "runtime": 5, "parents": ["a"], "files": [{"link": "input", "name": "f", "size": 30}]}]}}"#;
const DAX: &str = r#"<?xml version="1.0"?><adag>
  <job id="a" runtime="2"><uses file="f" link="output" size="30"/></job>
  <child ref="b"><parent ref="a"/></child>
  <job id="b"><uses name="f" link="input" size="99"/><profile key="runtime">5</profile></job></adag>"#;
const DAX_3: &str = r#"<adag xmlns="urn:dax"><file name="f"><metadata key="size">30</metadata></file>
    <job id="a"><metadata key="runtime">2</metadata><uses name="f" link="output"/></job>
    <dax id="b" file="b.dax"><profile key="runtime">5</profile><uses name="f" link="input"/></dax>
    <child ref="b"><parent ref="a"/></child></adag>"#;
const STG: &str = "  2\na 2 0\n\nb 5 1\n  a 30\n# made by hand\n";
const TABLE: &str = r#"{"cost": {"b": [1, 2], "a": [3, 4]}, "edges": [["a", "b", 30]]}"#;

const TEN: Options = Options {
    most_tasks: 10,
    zeroes_negatives: false,
};

fn refusal(text: &str) -> String {
    read(text.as_bytes(), TEN).unwrap_err().to_string()
}

#[test]
fn every_format_gives_the_same_graph() {
    for sample in [WF_1_5, WF_1_3, DAX, DAX_3, STG] {
        let graph = read(sample.as_bytes(), TEN).unwrap();
        let tasks: Vec<_> = graph
            .tasks
            .iter()
            .map(|task| (&*task.name, task.runtime_s))
            .collect();
        assert_eq!(tasks, [("a", 2.0), ("b", 5.0)]);
        assert_eq!(
            graph.edges,
            [Edge {
                parent: 0,
                child: 1,
                size: 30.0
            }]
        );
        assert_eq!(graph.sizes_are_times, sample == STG);
    }
    assert_eq!(
        read(TABLE.as_bytes(), TEN).unwrap().tasks[1].costs_s,
        [3.0, 4.0]
    );
}

#[test]
fn faults_are_named_by_their_place() {
    for (text, words) in [
        (
            "4\nz 1 1 c\na 1 1 c\nb 1 1 a\nc 1 1 b\n",
            "cycle: `a` → `b` → `c` → `a`",
        ),
        (
            &WF_1_3.replace("[\"a\"]", "[\"c\"]"),
            "task `b` names the parent `c`",
        ),
        (&DAX.replace("\"2\"", "\"-2\""), "task `a` is negative"),
        (
            &TABLE.replace("[3, 4]", "[3]"),
            "task `a` has 1 costs for 2",
        ),
        (&STG.replace("5 1", "x 1"), "line 4: `x` is no time"),
        ("3\na 1 0\n", "states 3 tasks"),
        ("11\n", "at most 10 tasks"),
    ] {
        assert!(refusal(text).contains(words), "{}", refusal(text));
    }
}

#[test]
fn what_a_plan_leaves_out_is_remarked_on() {
    let options = Options {
        zeroes_negatives: true,
        ..TEN
    };
    let in_the_use = DAX.replace(
        r#"link="output" size="30"/>"#,
        r#"link="output"><metadata key="size">-30</metadata></uses>"#,
    );
    for (text, words) in [
        (in_the_use, "took 1 negative value as 0"),
        (DAX_3.replace("size", "owner"), "transfers cost nothing"),
        (
            DAX_3.replace(r#"<profile key="runtime">5</profile>"#, ""),
            "no run time for 1 sub-workflow",
        ),
        (
            WF_1_5.replace(r#""b", "runtime"#, r#""b", "coreCount": 4, "runtime"#),
            "1 task ran on several cores",
        ),
    ] {
        let remarks = read(text.as_bytes(), options).unwrap().remarks;
        assert!(remarks[0].contains(words), "{remarks:?}");
    }
    assert!(refusal(&DAX.replace("30", "-30")).contains("`--zero-negatives`"));
}

#[test]
fn file_past_a_limit_is_refused_by_that_limit() {
    let costs = Vec::from_iter((0..11).map(|task| format!(r#""{task}": [1]"#))).join(",");
    for (text, words) in [
        ("<a>".repeat(101), "nested more than 100 deep"),
        (
            format!(r#"{{"a": {}"#, "[".repeat(100)),
            "nested more than 100 deep",
        ),
        (
            format!(r#"{{"a": "\"{}"#, "[".repeat(5 << 20)),
            "past the limit of 4 MiB",
        ),
        (
            format!("<a b='{}", "x".repeat(5 << 20)),
            "past the limit of 4 MiB",
        ),
        (
            format!("<adag>{}</adag>", "<job/>".repeat(11)),
            "at most 10 tasks",
        ),
        (format!(r#"{{"cost": {{{costs}}}}}"#), "at most 10 tasks"),
        (
            format!(
                r#"{{"workflow": {{"specification": {{"tasks": [{}{{}}]}}}}}}"#,
                "{},".repeat(10)
            ),
            "at most 10 tasks",
        ),
        (DAX.replace("</adag>", ""), "ends before"),
    ] {
        assert!(refusal(&text).contains(words), "{}", refusal(&text));
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damage_gives_a_refusal_or_a_sound_graph(
        sample in prop::sample::select(&[WF_1_5, WF_1_3, DAX, STG, TABLE][..]),
        (index, length, text) in (any::<prop::sample::Index>(), 0..4usize, "-|9{19,22}|[ab0-9<>\" \n]|"),
    ) {
        let (mut bytes, at) = (sample.as_bytes().to_vec(), index.index(sample.len()));
        bytes.splice(at..(at + length).min(sample.len()), text.bytes());
        if let Ok(graph) = read(&bytes[..], TEN) {
            prop_assert!(graph.order().is_ok() && graph.tasks.iter().all(|task| task.runtime_s >= 0.0));
        }
    }
}
