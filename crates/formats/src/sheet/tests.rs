use jiff::tz::TimeZone;

use super::*;
use crate::flaw::Flaw;
use crate::input::LONGEST_LINE;

const COLUMNS: Columns<4> = [
    ("name", Kind::Name),
    ("time", Kind::Time),
    ("size", Kind::UpTo(1e9)),
    ("count", Kind::Count),
];

/// Each row as `NAME TIME SIZE COUNT`, less what it lacks.
fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let cells = |row: &Row<'_, 4>| -> Result<String, Flaw> {
        row.check_width()?;
        let time = row.time(1)?.map(|time| time.earlier.secs() as f64);
        let numbers = [time, row.number(2)?, row.number(3)?].into_iter().flatten();
        Ok(numbers.fold(row.name(0)?.to_owned(), |text, number| {
            format!("{text} {number}")
        }))
    };
    let read = || -> Result<_, ReadError> {
        let calendar = Calendar {
            zone: TimeZone::UTC,
            order: None,
        };
        let input = Input::open(bytes.as_ref(), LONGEST_LINE)?;
        let mut sheet = Sheet::open(input, &COLUMNS, calendar, |_| true)?.unwrap();
        let mut rows = Vec::new();
        while let Some(row) = sheet.row()? {
            rows.push(cells(&row).map_err(|flaw| flaw.at_line(row.line))?);
        }
        Ok(rows)
    };
    read().map_err(|error| error.to_string())
}

#[test]
fn names_are_read_in_the_encoding_in_which_they_were_saved() {
    for (encoding, names) in [
        (encoding_rs::UTF_8, ["josé", "東京"]),
        (encoding_rs::WINDOWS_1252, ["josé", "müller"]),
        (encoding_rs::WINDOWS_1251, ["альфа", "гамма"]),
        (encoding_rs::SHIFT_JIS, ["とうきょう", "おおさか"]),
    ] {
        // They may come long after the start of the file.
        for plain_rows in [0, 100_000] {
            let text = format!("name\n{}{}\n", "abc\n".repeat(plain_rows), names.join("\n"));
            assert_eq!(read(encoding.encode(&text).0).unwrap()[plain_rows..], names);
        }
    }
    let in_utf16 = "\u{feff}name\r\njosé"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    assert_eq!(read(Vec::from_iter(in_utf16)).unwrap(), ["josé"]);
}

#[test]
fn names_in_a_second_encoding_do_not_become_one() {
    let mut bytes = format!("name\njosé\n{}", "abc\n".repeat(100_000)).into_bytes();
    bytes.extend(b"l\xe9a\nl\xeda\n");
    let said = read(bytes).unwrap_err();
    assert!(
        said.starts_with("line 100003: name") && said.contains("mixes encodings"),
        "{said}"
    );
}

#[test]
fn number_with_two_readings_follows_the_rest_of_its_file() {
    for (text, first) in [
        ("name;size\na;12.500\nb;12.25", "a 12.5"),
        ("name;size\na;12.500\nb;12,25", "a 12500"),
        ("name;size\na;12,500\nb;1,234,567", "a 12500"),
        ("name,size\na,\"12,500\"\nb,\"0,5\"", "a 12.5"),
        ("name;size\na;12,500", "a 12.5"),
        ("name,size\na,12.500", "a 12.5"),
        ("name\tsize\na\t12.500", "a 12.5"),
        ("name;count\na;1.024", "a 1024"),
        // A name is no number, whatever it looks like.
        ("name;size\n7.1;12,500", "7.1 12.5"),
    ] {
        assert_eq!(read(text).unwrap()[0], first, "{text}");
    }
}

#[test]
fn doubt_is_named_with_its_line() {
    for (text, words) in [
        (
            "name;size\na;1\nb;12.500",
            "line 3: size `12.500` could be 12.5 or 12500",
        ),
        ("name\tsize\na\t12,500", "line 2: size `12,500` could be"),
        ("name;count\na;4.000", "could be 4 or 4000"),
        (
            "name,time\na,46000.5",
            "line 2: time `46000.5` looks like a count of days",
        ),
        (
            "name,time\na,2025-12-08\nb,46000",
            "line 3: time `46000` looks like",
        ),
        ("name,time\na,20251209", "a bare date"),
        (
            "name,size\r\n\r\na,1\r\n\"b,1\r\nc,1\r\n\"d\",1\r\n",
            "line 4: a quote opens here",
        ),
        ("name,size\na,\"1\nb,1\n", "line 2: a quote opens here"),
        ("name,size,Size\n", "line 1: there are two columns `size`"),
    ] {
        let said = read(text).unwrap_err();
        assert!(said.contains(words), "{text}: {said}");
    }
}

#[test]
fn seconds_from_the_start_of_a_trace_are_not_taken_for_days() {
    assert_eq!(
        read("name,time\na,46000.5\nb,600").unwrap(),
        ["a 46000", "b 600"]
    );
}

#[test]
fn titles_totals_empty_rows_and_joined_headers_are_passed_over() {
    let text = "Room 12\n\nSize;Name;Note;Time\n1;sum;\"two\nlines\";5\n;;;\nSize;Name;Note;Time\n2;b;;6\n3;Total:;;\n";
    assert_eq!(read(text).unwrap(), ["sum 5 1", "b 6 2"]);
}
