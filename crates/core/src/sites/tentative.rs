//! Slots that are taken only while a decision is made, so that its later steps see them as taken.
//!
//! Each guard stands in for what it guards, and gives the slots back when it is dropped.

use std::ops::{Deref, DerefMut};

use crate::SiteName;
use crate::planning::plan::Slot;
use crate::sites::Sites;
use crate::sites::site::Site;

/// One site, with tentative slots on its plan.
pub(crate) struct TentativeSite<'a> {
    site: &'a mut Site,
    slots: Vec<Slot>,
}

/// All sites, with tentative slots on their plans. Real bookings can be made beside those.
pub(crate) struct TentativeSlots<'a, Holder: AsMut<Sites>> {
    holder: &'a mut Holder,
    slots: Vec<(SiteName, Slot)>,
}

impl<'a> TentativeSite<'a> {
    pub fn new(site: &'a mut Site) -> Self {
        Self {
            site,
            slots: Vec::new(),
        }
    }

    pub fn take(&mut self, slot: Slot) {
        self.site.plan.take(&slot);
        self.slots.push(slot);
    }
}

impl Deref for TentativeSite<'_> {
    type Target = Site;

    fn deref(&self) -> &Site {
        self.site
    }
}

impl Drop for TentativeSite<'_> {
    fn drop(&mut self) {
        for slot in &self.slots {
            self.site.plan.give(slot);
        }
    }
}

impl<'a, Holder: AsMut<Sites>> TentativeSlots<'a, Holder> {
    pub fn new(holder: &'a mut Holder) -> Self {
        Self {
            holder,
            slots: Vec::new(),
        }
    }

    pub fn take(&mut self, site: &SiteName, slot: Slot) {
        self.holder.as_mut().edit(site).plan.take(&slot);
        self.slots.push((site.clone(), slot));
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }
}

impl<Holder: AsMut<Sites>> Deref for TentativeSlots<'_, Holder> {
    type Target = Holder;

    fn deref(&self) -> &Holder {
        self.holder
    }
}

impl<Holder: AsMut<Sites>> DerefMut for TentativeSlots<'_, Holder> {
    fn deref_mut(&mut self) -> &mut Holder {
        self.holder
    }
}

impl<Holder: AsMut<Sites>> Drop for TentativeSlots<'_, Holder> {
    fn drop(&mut self) {
        for (site, slot) in &self.slots {
            self.holder.as_mut().edit(site).plan.give(slot);
        }
    }
}
