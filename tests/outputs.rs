//! The files that `--out` and `--html` write, and those that they leave alone.

use std::os::unix::fs::symlink;

use crate::grid::Grid;

const HISTORY: &str = "site,job,user,submit,start,end,cpus\ns,1,ana,0,600,1200,4\n";
const LOADS: &str = "time,host,cpu\n3600,a,0.5\n";

fn grid() -> Grid {
    let grid = Grid::bare();
    grid.write("jobs.csv", HISTORY);
    grid.write("loads.csv", LOADS);
    grid.write("hosts.csv", "name,cores,ghz\na,4,2\n");
    grid.write("graph.stg", "1\na 1 0\n");
    grid
}

/// Each command with its input, and an option that names an output.
const COMMANDS: [(&str, &str); 11] = [
    ("history convert jobs.csv --out", "jobs.csv"),
    ("history convert jobs.csv --to swf --out", "jobs.csv"),
    ("history convert jobs.csv --json --out", "jobs.csv"),
    ("history report jobs.csv --html", "jobs.csv"),
    ("history backtest jobs.csv --out", "jobs.csv"),
    ("signature --from loads.csv --out", "loads.csv"),
    ("signature --from loads.csv --html", "loads.csv"),
    ("pools --from hosts.csv --html", "hosts.csv"),
    ("lab dag graph.stg --speeds 1 --out", "graph.stg"),
    ("lab dag graph.stg --speeds 1 --html", "graph.stg"),
    ("lab replay jobs.csv --cpus 4 --out", "jobs.csv"),
];

#[test]
fn no_output_replaces_its_input_by_any_name() {
    let grid = grid();
    for (number, (command, input)) in COMMANDS.iter().enumerate() {
        let (before, link) = (grid.read(input), format!("link-{number}"));
        symlink(input, grid.path("cwd").join(&link)).unwrap();
        for name in [*input, &link] {
            grid.feira(&format!("{command} {name}"))
                .fails(2, "is an input");
        }
        assert_eq!(grid.read(input), before, "{command}");
    }
}

#[test]
fn output_replaces_an_earlier_result_and_no_file_of_another_kind() {
    let grid = grid();
    let others = [
        "JobID|User\n1|ana\n",
        "; Version: 2.2\n; Conversion: somebody\n",
        "[{\"ClusterId\": 1}]",
        "job,user,submit\n",
    ];
    for (command, _) in COMMANDS {
        for other in others {
            grid.write("out", other);
            grid.feira(&format!("{command} out"))
                .fails(2, "out holds something other");
            assert_eq!(grid.read("out"), other, "{command}");
        }

        grid.write("out", "");
        grid.ok(&format!("{command} out"));
        let result = grid.read("out");
        grid.write("out", &format!("{result}more"));
        grid.ok(&format!("{command} out"));
        assert!(
            !result.is_empty() && grid.read("out") == result,
            "{command}"
        );
    }
}
