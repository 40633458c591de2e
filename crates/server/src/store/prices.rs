//! The sites' prices over time.

use feira_core::{Credits, Instant, SiteName, Span};
use rusqlite::{Result, params};

use super::{Store, signed, unsigned};

const KEPT: Span = Span::from_secs(90 * 86_400);
const LATEST: &str =
    "SELECT price FROM prices WHERE site = ?1 AND at <= ?2 ORDER BY at DESC LIMIT 1";

impl Store {
    /// Keeps only changes, and of old ones only the last.
    pub fn note_price(&self, site: &SiteName, price: Credits, now: Instant) -> Result<()> {
        if self.one(LATEST, params![site.as_str(), now.millis()], |row| {
            unsigned(row, 0)
        })? != Some(price.millionths())
        {
            self.execute(
                "REPLACE INTO prices VALUES (?, ?, ?)",
                params![site.as_str(), now.millis(), signed(price.millionths())],
            )?;
            let sql = "DELETE FROM prices WHERE site = ?1 AND at < (SELECT max(at) FROM prices WHERE site = ?1 AND at < ?2)";
            self.execute(sql, params![site.as_str(), (now - KEPT).millis()])?;
        }
        Ok(())
    }

    /// The price at the end of each `step` from `from` on, where one is known and has changed.
    pub fn prices(
        &self,
        site: &SiteName,
        from: Instant,
        step: Span,
        now: Instant,
    ) -> Result<Vec<(Instant, Credits)>> {
        let mut prices = Vec::new();
        for at in std::iter::successors(Some(from), |at| (*at < now).then(|| (*at + step).min(now)))
        {
            let price = self.one(LATEST, params![site.as_str(), at.millis()], |row| {
                unsigned(row, 0)
            })?;
            prices.extend(price.map(|price| (at, Credits::from_millionths(price))));
        }
        prices.dedup_by_key(|(_, price)| *price);
        Ok(prices)
    }
}
