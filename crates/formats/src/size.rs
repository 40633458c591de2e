//! Amounts of memory, bytes and GPUs.

use crate::Malformed;

/// A number of GPUs, and perhaps their type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    pub count: u32,
    pub kind: Option<String>,
}

/// MiB, rounded up. As in Slurm, a bare number is MiB and every unit is a power of 1024.
pub fn memory_mb(text: &str) -> Result<u64, Malformed> {
    let help = "write memory as 500M, 4G or 1.5T; a bare number is MiB";
    scaled(text, 2)
        .map(|bytes| bytes.div_ceil(1 << 20))
        .ok_or_else(|| help.into())
}

pub fn bytes(text: &str) -> Result<u64, Malformed> {
    scaled(text, 0).ok_or_else(|| "write a size as 500K, 4M or 10G; a bare number is bytes".into())
}

/// `2` or `a100:2`.
pub fn gpus(text: &str) -> Result<Gpus, Malformed> {
    let (kind, count) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
    let count = count
        .parse()
        .map_err(|_| "write GPUs as a number, or as TYPE:NUMBER such as a100:2")?;
    Ok(Gpus {
        count,
        kind: (!kind.is_empty()).then(|| kind.to_owned()),
    })
}

/// `4 MiB`, `15.6 GiB`.
pub fn in_words(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let amount = (bytes as f64 / (1u64 << (10 * power)) as f64 * 10.0).floor() / 10.0;
    format!(
        "{amount} {}",
        ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize]
    )
}

/// `1 CPU`, `8 CPUs`.
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn scaled(text: &str, default_power: i32) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let unit = unit.trim_start();
    let prefix = unit
        .strip_suffix("ib")
        .or(unit.strip_suffix('b'))
        .unwrap_or(unit);
    let power = match unit {
        "" => default_power,
        _ => ["", "k", "m", "g", "t", "p"]
            .iter()
            .position(|known| *known == prefix)? as i32,
    };
    let bytes = number.parse::<f64>().ok()? * 1024f64.powi(power);
    (bytes < 2f64.powi(62)).then_some(bytes.ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_any_unit() {
        for text in ["1536", "1536M", "1536mb", "1.5G", "1.5 GiB", "1572864K"] {
            assert_eq!(memory_mb(text), Ok(1536), "{text}");
        }
        for text in ["", "G", "-1G", "4X", "1,5G", "1e400", "9999999999P"] {
            assert!(memory_mb(text).is_err(), "{text}");
        }
    }

    #[test]
    fn gpus_may_have_a_type() {
        assert_eq!(
            gpus("a100:2"),
            Ok(Gpus {
                count: 2,
                kind: Some("a100".into())
            })
        );
        assert_eq!(
            gpus("2"),
            Ok(Gpus {
                count: 2,
                kind: None
            })
        );
        assert!(gpus("a100").is_err());
    }
}
