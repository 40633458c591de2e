//! Lists of machines in Slurm's short form: `a[1-3,7],gpu01`.

use std::collections::BTreeMap;

/// The most names that one list gives. No cluster has more nodes.
const MOST_NAMES: usize = 1 << 20;

/// A part that cannot be read gives no names.
pub fn expand(list: &str) -> Vec<String> {
    let mut in_brackets = false;
    let items = list.split(|c| {
        in_brackets = c == '[' || in_brackets && c != ']';
        c == ',' && !in_brackets
    });
    let items = items.filter(|item| !item.is_empty());
    items
        .flat_map(|item| expand_item(item).unwrap_or_default())
        .take(MOST_NAMES)
        .collect()
}

/// The short form of some names.
pub fn compress(names: &[String]) -> String {
    let mut by_stem = BTreeMap::<&str, Vec<(usize, u64)>>::new();
    let mut items = Vec::new();
    for name in names {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        match digits.parse() {
            Ok(number) => by_stem
                .entry(stem)
                .or_default()
                .push((digits.len(), number)),
            Err(_) => items.push(name.clone()),
        }
    }
    for (stem, mut numbers) in by_stem {
        numbers.sort_unstable();
        let written = |&(width, number): &(usize, u64)| format!("{number:0width$}");
        let follows = |a: &(usize, u64), b: &(usize, u64)| {
            a.1.checked_add(1)
                .is_some_and(|next| written(&(a.0, next)) == written(b))
        };
        let runs = numbers.chunk_by(follows).map(|run| match run {
            [first, .., last] => format!("{}-{}", written(first), written(last)),
            _ => written(&run[0]),
        });
        let runs = runs.collect::<Vec<_>>().join(",");
        items.push(if numbers.len() == 1 {
            format!("{stem}{runs}")
        } else {
            format!("{stem}[{runs}]")
        });
    }
    items.join(",")
}

fn expand_item(mut item: &str) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    while let Some((stem, rest)) = item.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let width = first.len().min(20);
            let range = first.parse::<u64>().ok()?..=last.parse().ok()?;
            numbers.extend(
                range
                    .take(MOST_NAMES - numbers.len())
                    .map(|number| format!("{number:0width$}")),
            );
        }
        let longer = names.iter().flat_map(|name| {
            numbers
                .iter()
                .map(move |number| format!("{name}{stem}{number}"))
        });
        (names, item) = (longer.take(MOST_NAMES).collect(), rest);
    }
    Some(names.into_iter().map(|name| name + item).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_and_compress_again() {
        assert_eq!(
            expand("r[1-2]n[08-09],login"),
            ["r1n08", "r1n09", "r2n08", "r2n09", "login"]
        );
        for list in ["a[1-3,7]", "login,gpu01,n[9-11]", "n[008-010]"] {
            assert_eq!(compress(&expand(list)), list);
        }
        assert_eq!(expand("a[1-x],b1,c["), ["b1"]);
    }
}
