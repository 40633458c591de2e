//! Machines, and their rolled-up readings.

use feira_core::broker::{Broker, Changes};
use feira_core::sites::readings::ClosedPeriod;
use feira_core::sites::rollup::{Rollup, STEPS};
use feira_core::{Instant, SiteName, Span};
use rusqlite::{Result, params};

use super::{Store, json, to_json};

impl Store {
    pub(super) fn save_machines(&self, changes: &Changes, broker: &Broker) -> Result<()> {
        for (site, name) in &changes.machines {
            match broker.sites().get(site).and_then(|site| site.machines().get(name)) {
                Some(machine) => self.execute(
                    "INSERT INTO machines (site, name, body) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
                    params![site.as_str(), name, to_json(machine)?],
                )?,
                None => self.execute("DELETE FROM machines WHERE site = ? AND name = ?", [site.as_str(), name])?,
            };
        }
        changes
            .periods
            .iter()
            .try_for_each(|period| self.roll_up(period))
    }

    /// The periods of one length that start at `from` or later, oldest first.
    pub fn readings(
        &self,
        site: &SiteName,
        machine: &str,
        step: Span,
        from: Instant,
    ) -> Result<Vec<(Instant, Rollup)>> {
        self.all(
            "SELECT start, readings.body FROM readings JOIN machines ON id = machine
             WHERE site = ? AND name = ? AND step = ? AND start >= ? ORDER BY start",
            params![site.as_str(), machine, step.millis(), from.millis()],
            |row| Ok((Instant::from_millis(row.get(0)?), json(row, 1)?)),
        )
    }

    fn roll_up(&self, period: &ClosedPeriod) -> Result<()> {
        let sql = "SELECT id FROM machines WHERE site = ? AND name = ?";
        let Some(id) = self.one(sql, [period.site.as_str(), &period.machine], |row| {
            row.get::<_, i64>(0)
        })?
        else {
            return Ok(());
        };
        for (step, kept) in STEPS {
            let start = period.start.round_down(step);
            let sql = "SELECT body FROM readings WHERE machine = ? AND step = ? AND start = ?";
            let before: Option<Rollup> =
                self.one(sql, [id, step.millis(), start.millis()], |row| json(row, 0))?;
            self.execute(
                "REPLACE INTO readings (machine, step, start, body) VALUES (?, ?, ?, ?)",
                params![
                    id,
                    step.millis(),
                    start.millis(),
                    to_json(&before.unwrap_or_default().plus(period.rollup))?
                ],
            )?;
            let sql = "DELETE FROM readings WHERE machine = ? AND step = ? AND start <= ?";
            self.execute(sql, [id, step.millis(), (start - step * kept).millis()])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use feira_core::model::monitor::Reading;

    use super::*;

    #[test]
    fn readings_are_averaged_and_take_bounded_room() {
        let store = Store::open(":memory:".as_ref()).unwrap();
        store
            .execute(
                "INSERT INTO machines (site, name, body) VALUES ('lab', 'pc', '{}')",
                [],
            )
            .unwrap();
        let site: SiteName = "lab".parse().unwrap();
        for half_hour in 0..400 * 48 {
            let rollup = Rollup::of(&Reading {
                owner_cpu: Some(f64::from(half_hour % 2)),
                ..Reading::default()
            });
            let start = Instant::default() + Span::MINUTE * 30 * half_hour;
            store
                .roll_up(&ClosedPeriod {
                    site: site.clone(),
                    machine: "pc".into(),
                    start,
                    rollup,
                })
                .unwrap();
        }
        let kept = STEPS.map(|(step, _)| {
            store
                .readings(&site, "pc", step, Instant::default())
                .unwrap()
        });
        assert_eq!(kept.each_ref().map(Vec::len), [48, 336, 366]);
        assert_eq!(
            (kept[1][0].1.owner_cpu.mean(), kept[1][0].1.memory.mean()),
            (Some(0.5), None)
        );
    }
}
