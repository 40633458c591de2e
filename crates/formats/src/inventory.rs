//! Inventories: one machine a row.

use std::io::Read;

use feira_core::model::monitor::Hardware;
use indexmap::IndexMap;

use crate::cells::{self, quoted};
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::sheet::{Header, Row, Sheet};

/// The sizes, and then what a machine's name may be called.
const COLUMNS: [&str; 9] = [
    "cores",
    "ghz",
    "memory_gb",
    "disk_gb",
    "network_gbps",
    "gpus",
    "name",
    "host",
    "hostname",
];
const SIZES: usize = 6;
const LARGEST: f64 = 1e15;

#[derive(Clone, Debug, PartialEq)]
pub struct Inventory {
    pub names: Vec<String>,
    pub fleet: Vec<Hardware>,
    /// The columns in which no machine has a value.
    pub unknown: Vec<&'static str>,
}

/// A cell such as `1,234`, which only the file's other numbers can explain.
struct Doubt {
    machine: usize,
    column: usize,
    /// The number as read with a decimal point, and with a decimal comma.
    readings: [f64; 2],
}

/// With no column of names, the machines are numbered.
pub fn read(bytes: impl Read) -> Result<Inventory, ReadError> {
    let is_header = |header: &Header<9>| header.positions[..SIZES].iter().any(Option::is_some);
    let mut sheet = Sheet::open(Input::open(bytes, LONGEST_LINE)?, COLUMNS, is_header)?
        .ok_or_else(|| {
            ReadError::Unusable(format!(
                "it has no header with any of the columns {}",
                COLUMNS[..SIZES].join(", ")
            ))
        })?;
    let mut reader = Reader::default();
    while let Some(row) = sheet.row()? {
        reader
            .take(&row)
            .map_err(|cause| ReadError::Unusable(format!("line {}: {cause}", row.line)))?;
    }
    reader
        .finish()
        .map_err(|cause| ReadError::Unusable(cause.into()))
}

#[derive(Default)]
struct Reader {
    /// The names, each with its line.
    lines: IndexMap<String, u64>,
    sizes: Vec<[Option<f64>; SIZES]>,
    doubts: Vec<Doubt>,
    /// Whether a number has shown a decimal point, and a decimal comma.
    marks: [bool; 2],
}

impl Reader {
    fn take(&mut self, row: &Row<'_, 9>) -> Result<(), String> {
        let name = (SIZES..COLUMNS.len())
            .map(|column| row.text(column))
            .find(|name| !name.is_empty());
        let is_total = |name: &str| {
            ["total", "totals", "sum"]
                .iter()
                .any(|word| name.eq_ignore_ascii_case(word))
        };
        if name
            .as_deref()
            .is_some_and(|name| is_total(name.trim_end_matches(':')))
        {
            return Ok(());
        }
        row.check_width()?;
        let of_machine = |cause: String| {
            name.as_ref()
                .map_or_else(String::new, |name| quoted(name) + ": ")
                + &cause
        };
        let mut sizes = [None; SIZES];
        for (column, size) in sizes.iter_mut().enumerate() {
            *size = self.size(row, column).map_err(of_machine)?;
        }
        let is_unnamed = if name.is_some() {
            self.lines.len() < self.sizes.len()
        } else {
            !self.lines.is_empty()
        };
        if is_unnamed {
            return Err("some machines have a name and some have none; name them all".into());
        }
        if let Some(name) = name
            && let Some(first) = self.lines.insert(name.to_string(), row.line)
        {
            return Err(format!(
                "the name {} is on line {first} too; give each machine its own",
                quoted(&name)
            ));
        }
        self.sizes.push(sizes);
        Ok(())
    }

    fn size(&mut self, row: &Row<'_, 9>, column: usize) -> Result<Option<f64>, String> {
        let Some(size) = row.amount(column)? else {
            return Ok(None);
        };
        if size > LARGEST {
            return Err(row.fault(column, "is more than any machine has"));
        }
        let text = row.text(column);
        if let Some(mark) = text.rfind(['.', ',']) {
            match [false, true]
                .map(|decimal_comma| cells::number(&text, decimal_comma).unwrap_or(size))
            {
                // No clock runs at thousands of GHz.
                [one, other] if one != other && COLUMNS[column] == "ghz" => {
                    return Ok(Some(one.min(other)));
                }
                readings @ [one, other] if one != other => {
                    self.doubts.push(Doubt {
                        machine: self.sizes.len(),
                        column,
                        readings,
                    });
                }
                _ => self.marks[usize::from(text[mark..].starts_with(','))] |= size.fract() > 0.0,
            }
        }
        Ok(Some(size))
    }

    fn finish(mut self) -> Result<Inventory, &'static str> {
        for Doubt {
            machine,
            column,
            readings,
        } in self
            .doubts
            .iter()
            .filter(|_| self.marks[0] != self.marks[1])
        {
            self.sizes[*machine][*column] = Some(readings[usize::from(self.marks[1])]);
        }
        let is_unknown = |column: &usize| self.sizes.iter().all(|sizes| sizes[*column].is_none());
        let unknown = Vec::from_iter((0..SIZES).filter(is_unknown).map(|column| COLUMNS[column]));
        if unknown.len() == SIZES {
            return Err("it gives the size of no machine; put one in each row below the header");
        }
        let names = match self.lines.is_empty() {
            true => (1..=self.sizes.len())
                .map(|number| format!("machine-{number}"))
                .collect(),
            false => self.lines.into_keys().collect(),
        };
        let hardware =
            |[cores, ghz, memory_gb, disk_gb, network_gbps, gpus]: [_; SIZES]| Hardware {
                cores,
                ghz,
                memory_gb,
                disk_gb,
                network_gbps,
                gpus,
            };
        Ok(Inventory {
            names,
            fleet: self.sizes.into_iter().map(hardware).collect(),
            unknown,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_sheet_is_read_as_the_clean_file() {
        let clean = read(
            "name,cores,ghz,memory_gb,disk_gb\na,4,2.267,15.625,1200\nb,8,3.5,,0.5\n".as_bytes(),
        )
        .unwrap();
        let known = Hardware {
            cores: Some(8.0),
            ghz: Some(3.5),
            disk_gb: Some(0.5),
            ..Hardware::default()
        };
        assert_eq!(
            (clean.fleet[1], &clean.unknown[..]),
            (known, &["network_gbps", "gpus"][..])
        );
        for saved in [
            "\u{feff}Room 12\r\n\r\nGHz;Host;Disk (GB);Cores;Memory GB\r\n2,267;a;1.200;4;15,625\r\n;;;;\r\n3,5;b;0,5;8;n/a\r\n",
            "name;cores;ghz;memory_gb;disk_gb\na;4;2.267;15.625;1,200\nb;8;3.5;;0.5\nTotal;12;;;",
            "name\tcores\tghz\tmemory_gb\tdisk_gb\na\t4\t2,267\t15,625\t1200\nb\t8\t3,5\t\t0,5\n",
        ] {
            assert_eq!(read(saved.as_bytes()).unwrap(), clean, "{saved}");
        }
        assert_eq!(
            read("cores\n4\n2\n".as_bytes()).unwrap().names,
            ["machine-1", "machine-2"]
        );
    }

    #[test]
    fn a_fault_is_refused_by_name() {
        for (text, words) in [
            (
                "name,cores\na,1\nb,1\na,2\n",
                "line 4: the name `a` is on line 2 too",
            ),
            (
                "name,disk_gb\na,-1\n",
                "line 2: `a`: disk_gb `-1` is negative",
            ),
            ("name,cores\na,many\n", "cores `many` is no number"),
            ("name,cores\na,1e300\n", "more than any machine has"),
            ("name,cores\na,1\n,2\n", "line 3: some machines have a name"),
            ("name,ghz\na,2,4\n", "it has 3 cells"),
            ("name,cores\n", "no machine"),
            ("name,colour\na,red\n", "no header"),
        ] {
            let said = read(text.as_bytes()).unwrap_err().to_string();
            assert!(said.contains(words), "{said}");
        }
    }
}
