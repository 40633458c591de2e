//! Inventories: one machine a row.

use std::io::Read;

use feira_core::model::monitor::Hardware;
use indexmap::IndexMap;
use jiff::tz::TimeZone;

use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::sheet::{Columns, Header, Kind, Row, Sheet};
use crate::times::Calendar;

/// The sizes, and then what a machine's name may be called.
const COLUMNS: Columns<9> = [
    ("cores", Kind::Count),
    ("ghz", Kind::UpTo(100.0)),
    ("memory_gb", Kind::UpTo(1e15)),
    ("disk_gb", Kind::UpTo(1e15)),
    ("network_gbps", Kind::UpTo(1e15)),
    ("gpus", Kind::Count),
    ("name", Kind::Name),
    ("host", Kind::Name),
    ("hostname", Kind::Name),
];
const SIZES: usize = 6;
const LARGEST: f64 = 1e15;
const MOST_MACHINES: usize = 500_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Inventory {
    pub names: Vec<String>,
    pub fleet: Vec<Hardware>,
    /// The columns in which no machine has a value.
    pub unknown: Vec<&'static str>,
}

/// With no column of names, the machines are numbered.
pub fn read(bytes: impl Read) -> Result<Inventory, ReadError> {
    let is_header = |header: &Header<9>| header.positions[..SIZES].iter().any(Option::is_some);
    let calendar = Calendar {
        zone: TimeZone::UTC,
        order: None,
    };
    let mut sheet = Sheet::open(
        Input::open(bytes, LONGEST_LINE)?,
        &COLUMNS,
        calendar,
        is_header,
    )?
    .ok_or_else(|| {
        let names = COLUMNS.map(|(name, _)| name)[..SIZES].join(", ");
        ReadError::Unusable(format!("it has no header with any of the columns {names}"))
    })?;

    let mut reader = Reader::default();
    while let Some(row) = sheet.row()? {
        reader.take(&row).map_err(|flaw| flaw.at_line(row.line))?;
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
}

impl Reader {
    fn take(&mut self, row: &Row<'_, 9>) -> Result<(), Flaw> {
        let refuse = |words: String| Err(Cause::Fatal.flaw(words));
        if self.sizes.len() == MOST_MACHINES {
            return refuse(format!(
                "an inventory may have at most {MOST_MACHINES} machines"
            ));
        }
        row.check_width()?;

        let column = (SIZES..COLUMNS.len()).find(|column| !row.text(*column).is_empty());
        let name = column.map(|column| row.name(column)).transpose()?;
        let of_the_machine = |flaw: Flaw| match name {
            Some(name) => flaw.cause.flaw(format!("{}: {}", quoted(name), flaw.words)),
            None => flaw,
        };
        let mut sizes = [None; SIZES];
        for (column, known) in sizes.iter_mut().enumerate() {
            *known = size(row, column).map_err(of_the_machine)?;
        }

        let named_so_far = if name.is_some() { self.sizes.len() } else { 0 };
        if self.lines.len() != named_so_far {
            return refuse("some machines have a name and some have none; name them all".into());
        }
        if let Some(name) = name
            && let Some(first) = self.lines.insert(name.to_owned(), row.line)
        {
            return refuse(format!(
                "the name {} is on line {first} too; give each machine its own",
                quoted(name)
            ));
        }
        self.sizes.push(sizes);
        Ok(())
    }

    fn finish(self) -> Result<Inventory, &'static str> {
        let is_unknown = |column: &usize| self.sizes.iter().all(|sizes| sizes[*column].is_none());
        let unknown = Vec::from_iter(
            (0..SIZES)
                .filter(is_unknown)
                .map(|column| COLUMNS[column].0),
        );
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

fn size(row: &Row<'_, 9>, column: usize) -> Result<Option<f64>, Flaw> {
    match row.number(column)? {
        Some(size) if size > LARGEST => {
            Err(row.flaw(Cause::Number, column, "is more than any machine has"))
        }
        size => Ok(size),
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
    fn an_endless_inventory_is_refused() {
        let text = format!("cores\n{}", "1\n".repeat(MOST_MACHINES + 1));
        let said = read(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(
            said,
            "line 500002: an inventory may have at most 500000 machines"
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
