//! An array's indices, as Slurm writes them: `1-100`, `0-20:5`, `1,3,7-9%2`.

use feira_core::model::tasks::{Array, IndexRange};

use crate::Malformed;

const HELP: &str = "write an array as 1-100, 0-20:5 or 1,3,7-9, and add %4 to run four at a time";

pub fn parse(text: &str) -> Result<Array, Malformed> {
    let number = |text: &str| {
        text.trim()
            .parse::<u32>()
            .map_err(|_| Malformed::from(HELP))
    };
    let (list, at_once) = text
        .split_once('%')
        .map_or((text, None), |(list, most)| (list, Some(most)));
    let ranges = list
        .trim()
        .trim_start_matches('[')
        .trim_end_matches(']')
        .split(',')
        .map(|range| {
            let (range, step) = range.split_once(':').unwrap_or((range, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            let steps = last
                .checked_sub(first)
                .ok_or("a range must not end before it starts")?;
            let steps = steps.checked_div(step).ok_or("a step must be at least 1")?;
            Ok(IndexRange {
                first,
                step,
                count: steps.saturating_add(1),
            })
        });
    let mut ranges = ranges.collect::<Result<Vec<_>, Malformed>>()?;
    ranges.sort_by_key(|range| range.first);
    // To Slurm, `%0` is no limit.
    let array = Array {
        ranges,
        at_once: at_once.map(number).transpose()?.filter(|most| *most > 0),
    };
    if array.is_well_formed() {
        Ok(array)
    } else {
        Err("its ranges overlap; name each index once".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_steps_and_limits_are_read() {
        let array = parse("20, 0-10:4,12-13%2").unwrap();
        let indices: Vec<_> = (0..).map_while(|position| array.index(position)).collect();
        assert_eq!(
            (indices, array.at_once),
            (vec![0, 4, 8, 12, 13, 20], Some(2))
        );
    }

    #[test]
    fn malformed_arrays_are_refused() {
        for text in [
            "",
            "5-1",
            "1-5:0",
            "1-5,3",
            "a-b",
            "1-5%x",
            "-3",
            "1-99999999999",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
