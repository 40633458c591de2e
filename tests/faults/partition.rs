//! A network that breaks between the broker and an agent, and tells neither.

use super::{agent, assert_ran_once, log, spawn, start_gated};
use crate::grid::{Grid, lives, until};
use crate::namespace::Namespace;

#[test]
#[ignore = "needs root, for network namespaces"]
fn jobs_run_on_through_a_partition_and_are_collected_after_it() {
    let (hub, there) = (Namespace::new(), Namespace::new());
    hub.enter(&format!(
        "ip link set lo up; ip link add name desk type veth peer name uplink netns {}
         ip address add 10.0.1.1/24 dev desk; ip link set desk up",
        there.id()
    ));
    let grid = Grid::bare();
    grid.ok("up --no-site --listen 0.0.0.0:7420 --url https://10.0.1.1:7420");
    let mut command = agent(
        &grid,
        "desk",
        &format!("--join {} --cpus 2", grid.ok("site add desk")),
    );
    let set_link = |state: &str| {
        there.enter(&format!("ip link set uplink {state}"));
        hub.enter("");
    };
    let mut start_agent = || {
        there.enter("");
        let agent = spawn(&grid, "desk", &mut command);
        hub.enter("");
        agent
    };
    there.enter("ip address add 10.0.1.2/24 dev uplink");
    set_link("up");
    let mut desk = start_agent();
    until("it is online", || grid.json("sites")[0]["online"] == true);

    for agent_dies_meanwhile in [false, true] {
        let running = start_gated(&grid);
        set_link("down");
        let sent = grid.ok("submit -- sh -c 'echo run >> later'");
        grid.write("go", "");
        until("the runner has ended", || {
            !lives(grid.job(&running)["engine_id"].as_str().unwrap())
        });
        if agent_dies_meanwhile {
            drop(desk);
            let before = log(&grid, "desk").len();
            desk = start_agent();
            until("the agent says what is wrong", || {
                log(&grid, "desk")[before..]
                    .contains("cannot reach the broker at https://10.0.1.1:7420")
            });
        }
        assert_eq!(
            (&grid.job(&running)["state"], grid.read("later")),
            (&"running".into(), String::new())
        );

        set_link("up");
        assert_ran_once(&grid, &running);
        grid.await_state(&sent, "completed");
        assert_eq!(grid.read("later"), "run\n");
        ["go", "runs", "later"]
            .iter()
            .for_each(|name| std::fs::remove_file(grid.path("cwd").join(name)).unwrap());
    }
    assert!(desk.0.try_wait().unwrap().is_none());
}
