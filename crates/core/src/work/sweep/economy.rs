//! Which worker groups a sweep with a deadline or a budget takes: the cheapest that suffice.

use crate::Span;

/// What is kept in hand, of time and of credits, since speeds are measured on a small part of the
/// range.
pub const MARGIN: f64 = 1.25;

/// What one worker group could give.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The rate of all its slots together, in numbers a second.
    pub rate: f64,
    /// The price of one number, in credits.
    pub price: f64,
    /// The time until its first lease starts.
    pub lead: Span,
}

/// What a sweep may spend on the numbers that it has left.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub numbers: f64,
    pub time: Option<Span>,
    pub credits: f64,
    /// Whether to keep to the lowest price, if there is no deadline.
    pub is_thrifty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// How many of the worker groups are taken, the cheapest first.
    pub worker_groups: usize,
    /// What they need, with the margin.
    pub time: Span,
    pub credits: f64,
    pub is_in_time: bool,
}

/// `capacities` is not empty, and has the cheapest first. Where nothing keeps within the bounds, it
/// is the choice that comes closest: the fastest for a deadline that all would miss, and else the
/// cheapest that would do.
pub fn choose(capacities: &[Capacity], bounds: Bounds) -> Choice {
    let (mut rate, mut late, mut spending) = (0.0, 0.0, 0.0);
    // What the cheaper worker groups get through by the deadline, and at what cost.
    let (mut filled, mut filled_cost) = (0.0, 0.0);
    let mut choices = Vec::new();
    for (index, workers) in capacities.iter().enumerate() {
        rate += workers.rate;
        late += workers.rate * workers.lead.secs_f64();
        spending += workers.rate * workers.price;
        let time = Span::from_secs_f64((bounds.numbers + late) / rate * MARGIN);
        let is_in_time = bounds.time.is_none_or(|left| time <= left);
        let mut credits = bounds.numbers * spending / rate;
        if let Some(left) = bounds.time {
            let share = (workers.rate * (left.secs_f64() / MARGIN - workers.lead.secs_f64()))
                .clamp(0.0, bounds.numbers - filled);
            (filled, filled_cost) = (
                (filled + share).min(bounds.numbers),
                filled_cost + share * workers.price,
            );
            credits = if is_in_time { filled_cost } else { credits };
        }
        // Worker groups of about one price go together.
        if capacities
            .get(index + 1)
            .is_none_or(|next| next.price > workers.price * 1.05)
        {
            choices.push(Choice {
                worker_groups: index + 1,
                time,
                credits: credits * MARGIN,
                is_in_time,
            });
        }
    }
    let (cheapest, fastest) = (choices[0], choices[choices.len() - 1]);
    match bounds.time {
        Some(_) => choices
            .into_iter()
            .find(|choice| choice.is_in_time)
            .unwrap_or(fastest),
        None if bounds.is_thrifty => cheapest,
        None => choices
            .into_iter()
            .rfind(|choice| choice.credits <= bounds.credits)
            .unwrap_or(cheapest),
    }
}
