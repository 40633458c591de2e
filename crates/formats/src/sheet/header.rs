//! Finding a table's separator and columns in its header.

use csv::ReaderBuilder;

use super::Columns;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// A longer line is no header.
const LONGEST: usize = 1 << 18;

/// Where a file has each of the columns that its reader knows.
pub struct Header<const N: usize> {
    pub positions: [Option<usize>; N],
    pub(super) columns: &'static Columns<N>,
    /// The first of them that it has twice.
    pub(super) repeated: Option<&'static str>,
    /// Its cells, as they are written.
    pub cells: Vec<String>,
    pub(super) width: usize,
    /// How many cells a row needs to reach the last known column.
    pub(super) least_width: usize,
    pub(super) separator: u8,
}

impl<const N: usize> Header<N> {
    /// Reads a line as a header, with the separator that finds the most of the columns. None if it
    /// names none of them.
    pub fn of(line: &str, columns: &'static Columns<N>) -> Option<Self> {
        let names_a_column = |cell: &str| columns.iter().any(|(name, _)| is_named(cell, name));
        let is_promising = |separator: &u8| line.split(char::from(*separator)).any(names_a_column);
        SEPARATORS
            .into_iter()
            .rev()
            .filter(|separator| line.len() <= LONGEST && is_promising(separator))
            .map(|separator| Self::with(separator, line, columns))
            .max_by_key(|header| header.positions.iter().flatten().count())
    }

    fn with(separator: u8, line: &str, columns: &'static Columns<N>) -> Self {
        let cells = split(line, separator);
        let places = |name: &'static str| {
            let named = cells
                .iter()
                .enumerate()
                .filter(move |(_, cell)| is_named(cell, name));
            named.map(|(position, _)| position)
        };
        let positions = columns.map(|(name, _)| places(name).next());
        Self {
            positions,
            columns,
            repeated: columns
                .iter()
                .map(|(name, _)| *name)
                .find(|name| places(name).count() > 1),
            width: cells.len(),
            least_width: positions.iter().flatten().max().map_or(0, |last| last + 1),
            separator,
            cells,
        }
    }

    /// The cell that names a column, if one does.
    pub fn title(&self, column: usize) -> Option<&str> {
        Some(&self.cells[self.positions[column]?])
    }

    /// The cells that name a missing column but for its unit, as `Runtime (h)` does `runtime_s`,
    /// each with that column.
    pub fn in_other_units(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let missing = self
            .columns
            .iter()
            .zip(self.positions)
            .filter(|(_, position)| position.is_none());
        missing.filter_map(|((name, _), _)| {
            let stem = name
                .strip_suffix("_s")
                .or(name.strip_suffix("_mb"))?
                .replace('_', "");
            let has_that_stem = |cell: &&String| {
                cell.to_lowercase()
                    .replace(|c: char| !c.is_alphanumeric(), "")
                    .starts_with(&stem)
            };
            Some((self.cells.iter().find(has_that_stem)?.trim(), *name))
        })
    }
}

/// The cells of one line, some of which may be in quotes.
pub fn split(line: &str, separator: u8) -> Vec<String> {
    if !line.contains('"') {
        return line
            .split(char::from(separator))
            .map(str::to_owned)
            .collect();
    }
    let mut reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .from_reader(line.as_bytes());
    let first = reader.records().next().and_then(Result::ok);
    first
        .map(|cells| cells.iter().map(str::to_owned).collect())
        .unwrap_or_default()
}

/// Whether a cell names a column, as `Time Limit (s)` names `time_limit_s`.
pub(super) fn is_named(cell: &str, name: &str) -> bool {
    let letters = cell.chars().filter(|c| c.is_alphanumeric());
    letters
        .map(|c| c.to_ascii_lowercase())
        .eq(name.chars().filter(|c| *c != '_'))
}
