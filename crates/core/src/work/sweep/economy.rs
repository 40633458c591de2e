//! Which crews a sweep with a deadline or a budget takes: the cheapest that suffice.

use crate::Span;

/// What is kept in hand, of time and of credits, since speeds are measured on a small part of the range.
pub const MARGIN: f64 = 1.25;

/// What one crew could give.
#[derive(Clone, Copy, Debug)]
pub struct Means {
    /// Of all its slots together, in numbers a second.
    pub rate: f64,
    /// Of one number, in credits.
    pub price: f64,
    /// Until its first lease starts.
    pub lead: Span,
}

/// What a sweep may spend on the numbers that it has left.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub numbers: f64,
    pub time: Option<Span>,
    pub credits: f64,
    /// With no deadline, whether to keep to the lowest price.
    pub is_thrifty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// How many of the crews are taken, the cheapest first.
    pub crews: usize,
    /// What they need, with the margin.
    pub time: Span,
    pub credits: f64,
    pub is_in_time: bool,
}

/// `means` is not empty, and has the cheapest first. Where nothing keeps within the bounds, it is the choice that
/// comes closest: the fastest for a deadline that all would miss, and else the cheapest that would do.
pub fn choose(means: &[Means], bounds: Bounds) -> Choice {
    let (mut rate, mut late, mut spending) = (0.0, 0.0, 0.0);
    // What the cheaper crews get through by the deadline, and at what cost.
    let (mut filled, mut filled_cost) = (0.0, 0.0);
    let mut choices = Vec::new();
    for (place, crew) in means.iter().enumerate() {
        rate += crew.rate;
        late += crew.rate * crew.lead.secs_f64();
        spending += crew.rate * crew.price;
        let time = Span::from_secs_f64((bounds.numbers + late) / rate * MARGIN);
        let is_in_time = bounds.time.is_none_or(|left| time <= left);
        let mut credits = bounds.numbers * spending / rate;
        if let Some(left) = bounds.time {
            let share = (crew.rate * (left.secs_f64() / MARGIN - crew.lead.secs_f64()))
                .clamp(0.0, bounds.numbers - filled);
            (filled, filled_cost) = (
                (filled + share).min(bounds.numbers),
                filled_cost + share * crew.price,
            );
            credits = if is_in_time { filled_cost } else { credits };
        }
        // Crews of about one price go together.
        if means
            .get(place + 1)
            .is_none_or(|next| next.price > crew.price * 1.05)
        {
            choices.push(Choice {
                crews: place + 1,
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
