//! Pegasus DAX. Version 2 has run times and sizes as attributes, and version 3 as profiles or
//! metadata.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::BufRead;

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

use super::{Draft, Task};
use crate::cells::quoted;
use crate::input::ReadError;
use crate::size::counted;

/// What is met on a walk through a document.
enum Step<'a> {
    Into(&'a BytesStart<'a>),
    Text(&'a str),
    Out,
}

/// The element that a walk is in.
#[derive(Clone)]
enum Element {
    Root,
    Task,
    /// A file, which the open task may write.
    File {
        name: String,
        is_written: bool,
    },
    Child(String),
    /// A profile or metadata, with its key.
    Value(String),
    Other,
}

#[derive(Default)]
struct Reader {
    draft: Draft,
    open: Vec<Element>,
    /// Each task's run time, and whether it stands for a workflow of its own.
    runtimes: Vec<(Option<f64>, bool)>,
    /// The sizes that writers give, by task, and those that others give.
    written_sizes: BTreeMap<(usize, String), f64>,
    other_sizes: BTreeMap<String, f64>,
}

pub(super) fn count_tasks(bytes: impl BufRead) -> Result<usize, ReadError> {
    let mut count = 0;
    walk(bytes, |step| {
        count += usize::from(matches!(step, Step::Into(tag) if is_a_task(tag)));
        Ok(())
    })?;
    Ok(count)
}

pub(super) fn read(bytes: impl BufRead) -> Result<Draft, ReadError> {
    let mut reader = Reader::default();
    walk(bytes, |step| reader.take(step))?;
    reader.finish().map_err(ReadError::Unusable)
}

fn walk(
    bytes: impl BufRead,
    mut take: impl FnMut(Step<'_>) -> Result<(), String>,
) -> Result<(), ReadError> {
    let (mut xml, mut buffer) = (quick_xml::Reader::from_reader(bytes), Vec::new());
    xml.config_mut().expand_empty_elements = true;
    loop {
        buffer.clear();
        let taken = match xml.read_event_into(&mut buffer) {
            Ok(Event::Start(tag)) => take(Step::Into(&tag)),
            Ok(Event::Text(text)) => take(Step::Text(text.as_ref())),
            Ok(Event::CData(text)) => take(Step::Text(text.as_ref())),
            Ok(Event::End(_)) => take(Step::Out),
            Ok(Event::Eof) => return Ok(()),
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        taken.map_err(|cause| {
            ReadError::Unusable(format!("near byte {}: {cause}", xml.buffer_position()))
        })?;
    }
}

fn is_a_task(tag: &BytesStart<'_>) -> bool {
    ["job", "dax", "dag"].contains(&tag.local_name().as_ref())
}

fn attribute<'a>(tag: &'a BytesStart<'_>, name: &str) -> Result<Option<Cow<'a, str>>, String> {
    let found = tag
        .try_get_attribute(name)
        .map_err(|error| error.to_string())?;
    let value = found.map(|found| found.normalized_value(XmlVersion::Implicit1_0));
    value.transpose().map_err(|error| error.to_string())
}

/// A text that is no number is refused later, with its task's name.
fn number(text: impl AsRef<str>) -> f64 {
    text.as_ref().trim().parse().unwrap_or(f64::NAN)
}

impl Reader {
    fn take(&mut self, step: Step<'_>) -> Result<(), String> {
        match step {
            Step::Into(tag) => {
                let element = self.enter(tag)?;
                self.open.push(element);
            }
            Step::Text(text) if !text.trim().is_empty() => self.take_value(text),
            Step::Text(_) => {}
            Step::Out => _ = self.open.pop(),
        }
        Ok(())
    }

    fn enter(&mut self, tag: &BytesStart<'_>) -> Result<Element, String> {
        let text = |name| Ok::<_, String>(attribute(tag, name)?.unwrap_or_default().into_owned());
        Ok(match (self.open.last(), tag.local_name().as_ref()) {
            (None, _) => Element::Root,
            (Some(Element::Root), name) if is_a_task(tag) => {
                self.draft.tasks.push(Task {
                    name: text("id")?,
                    ..Task::default()
                });
                self.draft.files.push(Default::default());
                self.runtimes
                    .push((attribute(tag, "runtime")?.map(number), name != "job"));
                Element::Task
            }
            (Some(Element::Task), "uses") => self.enter_use(tag)?,
            (Some(Element::Root), "file") => Element::File {
                name: text("name")?,
                is_written: false,
            },
            (Some(Element::Root), "child") => Element::Child(text("ref")?),
            (Some(Element::Child(child)), "parent") => {
                self.draft.edges.push((text("ref")?, child.clone(), None));
                Element::Other
            }
            (_, "profile" | "metadata") => Element::Value(text("key")?),
            _ => Element::Other,
        })
    }

    fn enter_use(&mut self, tag: &BytesStart<'_>) -> Result<Element, String> {
        let name = attribute(tag, "file")?
            .or(attribute(tag, "name")?)
            .unwrap_or_default()
            .into_owned();
        let link = attribute(tag, "link")?.unwrap_or_default();
        let is_written = link != "input";
        if let Some((read, written)) = self.draft.files.last_mut() {
            read.extend((link != "output").then(|| name.clone()));
            written.extend(is_written.then(|| (name.clone(), 0.0)));
        }
        if let Some(size) = attribute(tag, "size")? {
            self.set_size(name.clone(), is_written, number(size));
        }
        Ok(Element::File { name, is_written })
    }

    fn take_value(&mut self, text: &str) {
        match (&self.open[..], self.runtimes.last_mut()) {
            ([.., Element::Task, Element::Value(key)], Some((runtime, _))) if key == "runtime" => {
                runtime.get_or_insert(number(text));
            }
            ([.., Element::File { name, is_written }, Element::Value(key)], _) if key == "size" => {
                self.set_size(name.clone(), *is_written, number(text));
            }
            _ => {}
        }
    }

    fn set_size(&mut self, file: String, is_written: bool, size: f64) {
        match is_written {
            true => self
                .written_sizes
                .insert((self.draft.tasks.len() - 1, file), size),
            false => self.other_sizes.insert(file, size),
        };
    }

    fn finish(mut self) -> Result<Draft, String> {
        if !self.open.is_empty() {
            return Err("it ends before its elements do".into());
        }
        for (task, (runtime, is_a_workflow)) in self.draft.tasks.iter_mut().zip(&self.runtimes) {
            task.runtime_s = runtime
                .or(is_a_workflow.then_some(0.0))
                .ok_or_else(|| format!("task {} has no run time", quoted(&task.name)))?;
        }
        let untimed = self
            .runtimes
            .iter()
            .filter(|(runtime, _)| runtime.is_none())
            .count() as u64;
        if untimed > 0 {
            self.draft.remarks.push(format!(
                "it gives no run time for {}, so that counts as 0",
                counted(untimed, "sub-workflow")
            ));
        }

        for (file, size) in self.draft.files.iter_mut().flat_map(|(_, written)| written) {
            *size = self.other_sizes.get(file).copied().unwrap_or(0.0);
        }
        for ((task, file), size) in self.written_sizes {
            self.draft.files[task].1.insert(file, size);
        }
        Ok(self.draft)
    }
}
