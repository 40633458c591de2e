//! Jobs that appear twice.

use super::*;

const HEADER: &str = "job,submit,start,end,state\n";

#[test]
fn file_that_is_joined_to_itself_has_the_same_jobs() {
    for sample in SAMPLES {
        let twice = format!("{sample}\n{sample}");
        assert_eq!(records(&twice), records(sample), "{sample}");
        assert_eq!(
            remarks(&twice),
            ["1 job appears twice, and counts once"],
            "{sample}"
        );

        let mut count = 0;
        brief::read(
            twice.as_bytes(),
            Origin::default(),
            &Options::default(),
            |_| count += 1,
        )
        .unwrap();
        assert_eq!(count, 1, "{sample}");
    }
}

#[test]
fn the_record_that_has_come_furthest_counts_in_whichever_file_it_is() {
    let [queued, running, ended] = ["7,10,,,queued", "7,10,20,,running", "7,10,20,30,completed"];
    for (rows, state) in [
        ([queued, running, ended], Fate::Completed),
        ([ended, running, queued], Fate::Completed),
        ([queued, running, queued], Fate::Running),
    ] {
        let (options, mut found, mut total) = (Options::default(), Vec::new(), Summary::default());
        let mut reader = Reader::new(&options);
        for row in rows {
            let take = |record| {
                found.push(record);
                Ok(())
            };
            total.add(
                &reader
                    .read(format!("{HEADER}{row}").as_bytes(), Origin::default(), take)
                    .unwrap(),
            );
        }
        found.extend(reader.finish());
        assert_eq!(
            (found.len(), found[0].state, total.repeated),
            (1, Some(state), 2),
            "{rows:?}"
        );
    }
}

#[test]
fn second_run_and_reused_id_are_no_repeats() {
    let text =
        format!("{HEADER}7,10,20,30,requeued\n7,10,40,50,completed\n7,900,940,950,completed\n");
    assert_eq!((records(&text).len(), remarks(&text).len()), (3, 0));
}
