//! The Standard Task Graph Set: a count, then `TASK TIME COUNT PARENT…` for each task and two
//! dummies. Where edges have costs, each parent is on a line of its own, as `PARENT COST`.

use super::{Draft, Task, too_many};
use crate::cells::quoted;
use crate::input::{Input, ReadError};

pub(super) fn read(input: &mut Input<'_>, most_tasks: usize) -> Result<Draft, ReadError> {
    let (mut draft, mut stated, mut parents_to_come) = (Draft::default(), None, 0);
    while let Some((line, text)) = input.line()? {
        let fault = |cause: String| ReadError::Unusable(format!("line {line}: {cause}"));
        let words: Vec<&str> = text
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        let time = |word: &str| {
            word.parse::<f64>()
                .map_err(|_| fault(format!("{} is no time", quoted(word))))
        };
        let count = |word: &str| {
            word.parse::<usize>()
                .map_err(|_| fault(format!("{} is no count", quoted(word))))
        };
        match (&words[..], draft.tasks.last()) {
            ([], _) => {}
            ([tasks], None) if stated.is_none() => stated = Some(count(tasks)?),
            ([parent, cost], Some(task)) if parents_to_come > 0 => {
                draft
                    .edges
                    .push(((*parent).to_owned(), task.name.clone(), Some(time(cost)?)));
                parents_to_come -= 1;
            }
            ([name, runtime, expected, parents @ ..], _)
                if stated.is_some() && parents_to_come == 0 =>
            {
                if !parents.is_empty() && parents.len() != count(expected)? {
                    return Err(fault(format!(
                        "it names {} of {expected} parents",
                        parents.len()
                    )));
                }
                parents_to_come = count(expected)? - parents.len();
                draft.edges.extend(
                    parents
                        .iter()
                        .map(|parent| ((*parent).to_owned(), (*name).to_owned(), Some(0.0))),
                );
                draft.tasks.push(Task {
                    name: (*name).to_owned(),
                    runtime_s: time(runtime)?,
                    costs_s: Vec::new(),
                });
            }
            _ if parents_to_come > 0 => {
                return Err(fault("the task before it lacks a parent".into()));
            }
            _ => {
                return Err(fault(
                    "an STG file has a count, and then `TASK TIME COUNT PARENT…` for each task"
                        .into(),
                ));
            }
        }
        if stated.max(Some(draft.tasks.len().saturating_sub(2))) > Some(most_tasks) {
            return Err(ReadError::Unusable(too_many(most_tasks)));
        }
    }
    let (stated, found) = (stated.unwrap_or(0), draft.tasks.len());
    match parents_to_come == 0 && (found == stated || found == stated.saturating_add(2)) {
        true => Ok(draft),
        false => Err(ReadError::Unusable(format!(
            "it states {stated} tasks, but ends with {found}, dummies included"
        ))),
    }
}
