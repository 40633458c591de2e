//! `/windows`: each site's coming days, where a job would fit, and submitting it there.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use feira_api::clock;
use feira_api::token::random_hex;
use feira_api::wire::Items;
use feira_api::wire::{Offer, Quote, Submission};
use feira_charts::{Axis, Layers, Unit, areas, grouped};
use feira_core::dispatch::occupancy::Occupancy;
use feira_core::model::limits::NAME_BYTES;
use feira_core::model::request::{Memory, Payload, Preference, Program, Request, SLURM, Shape};
use feira_core::{Credits, Span};
use feira_formats::script::Script;
use feira_formats::{deadline, duration, size};
use maud::{Markup, html};

use super::form::Form;
use super::layout::{self, Shown, chart, live, or_dash, table, text, time, words};
use super::query::Query;
use super::session::Viewer;
use crate::caller::User;
use crate::error::Error;
use crate::operations::paging::Paged;
use crate::operations::sites::{self, Timeline};
use crate::operations::{App, groups, submit};
use crate::routes::Shared;
use crate::routes::extract::Whole;

const SITES: usize = 6;
const OFFERS: usize = 10;

pub async fn page(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    show(&app, user, Form::new(query), None).await
}

/// Takes the offer whose button was pressed, at no more than its price.
pub async fn submit(State(app): Shared, Viewer(user): Viewer, Whole(body): Whole) -> Shown {
    let mut form = Form::new(Query::read(&body));
    let mut request = request(&mut form, &user);
    let script = form.read("command", |text| {
        Script::read(text.as_bytes()).map_err(|error| error.cause)
    });
    match &script {
        None if form.typed.text("command").trim().is_empty() => {
            form.blame("command", "say what to run")
        }
        Some(script) if script.sbatch.is_some() || !script.feira.is_empty() => form.blame(
            "command",
            "lines of options are read only by `feira submit SCRIPT`",
        ),
        _ => {}
    }
    let Some(script) = script.filter(|_| form.is_sound()) else {
        return show(&app, user, form, None).await;
    };
    let mut offer = form.typed.text("offer").split(' ');
    request.site = offer
        .next()
        .and_then(|site| site.parse().ok())
        .or(request.site);
    request.budget = offer
        .next()
        .and_then(|cost| cost.parse().ok())
        .filter(|cost| *cost > Credits::ZERO);
    request.prefer = if offer.next() == Some("later") {
        Preference::Cost
    } else {
        Preference::Time
    };
    request
        .needs
        .extend(script.calls_srun.then(|| SLURM.into()));
    let first_word = script
        .text
        .lines()
        .find(|line| !line.starts_with('#'))
        .and_then(|line| line.split_whitespace().next());
    request.name = request
        .name
        .or(first_word.map(|word| Program::Command(vec![word.into()]).name()));
    let program = Program::Script {
        name: "script".into(),
        text: script.text,
        args: Vec::new(),
        sbatch: false,
    };
    let key = Some(form.typed.text("key").to_owned()).filter(|key| !key.is_empty());
    match submit::submit(
        &app,
        user.clone(),
        Submission {
            request,
            payload: Payload::of(program),
            items: Items::default(),
            key,
        },
    )
    .await
    {
        Ok(job) => Ok(Redirect::to(&format!("/jobs/{}", job.id)).into_response()),
        Err(error) => show(&app, user, form, Some(error)).await,
    }
}

fn request(form: &mut Form, user: &User) -> Request {
    let count = |text: &str| {
        text.parse()
            .ok()
            .filter(|count| *count > 0)
            .ok_or("write a whole number from 1 up")
    };
    let gpus = form.read("gpus", size::gpus).unwrap_or_default();
    let resources = Shape {
        cpus: form.read("cpus", count),
        ntasks: form.read("ntasks", count),
        memory: form
            .read("mem", size::memory_mb)
            .map_or(Memory::Default, Memory::PerNodeMb),
        gpus: gpus.count,
        gpu_type: gpus.kind,
        ..Shape::default()
    };
    let name = |text: &str| {
        (text.len() <= NAME_BYTES)
            .then(|| text.to_owned())
            .ok_or(format!("it may have at most {NAME_BYTES} bytes"))
    };
    Request {
        resources,
        name: form.read("name", name),
        time: form.read("time", duration::limit).or(Some(Span::HOUR)),
        deadline: form.read("deadline", |text| {
            deadline::parse(text, clock::now(), &user.zone)
        }),
        site: form.read("site", str::parse),
        payer: form.read("payer", str::parse),
        portable: true,
        ..Request::default()
    }
}

async fn show(app: &App, user: User, mut form: Form, mut trouble: Option<Error>) -> Shown {
    let request = request(&mut form, &user);
    let is_asked = !form.typed.text("ask").is_empty() || !form.typed.text("offer").is_empty();
    let mut sizes = Form::new(form.typed.clone());
    let quote = match self::request(&mut sizes, &user) {
        request if is_asked && sizes.is_sound() => submit::quote(app, user.clone(), request)
            .await
            .map_err(|error| trouble.get_or_insert(error))
            .ok(),
        _ => None,
    };

    let offers = quote.as_ref().map_or(&[][..], |quote| {
        &quote.offers[..quote.offers.len().min(OFFERS)]
    });
    let offered = offers.iter().map(|offer| offer.site.clone()).collect();
    let span = Span::DAY * form.typed.value("days").unwrap_or(1).clamp(1, 14);
    let timelines = sites::timelines(
        app,
        request.site,
        offered,
        span,
        form.typed.page("page", SITES),
    )
    .await?;
    let groups = groups::payers(app, user.clone()).await?;

    let body = html! {
        form.card method="get" action="/windows" {
            div.fields {
                (form.input("cpus", "CPUs per task", "1")) (form.input("ntasks", "Tasks", "1")) (form.input("time", "Time limit", "1h"))
                (form.input("deadline", "Deadline", "fri 18:00")) (form.input("mem", "Memory", "4G")) (form.input("gpus", "GPUs", "0"))
                (form.input("site", "Site", "any"))
                @if !groups.is_empty() { (form.select("payer", "Payer", [("", "you")].into_iter().chain(groups.iter().map(|it| (it.as_str(), it.as_str()))))) }
                button name="ask" value="1" { "Find a window" }
            }
            @if let Some(trouble) = &trouble { p.fault role="alert" { (words(&trouble.to_string())) } }
            @if is_asked {
                div.fields { (form.text_area("command", "Command", "A shell script, which runs in a fresh directory")) (form.input("name", "Name", "")) }
                input type="hidden" name="key" value=(random_hex().map_err(Error::from)?);
            }
            @if let Some(quote) = &quote { (offers_table(quote, &user)) }
        }
        (form.typed.choices("days", [("1", "1 day"), ("3", "3 days"), ("7", "7 days")]))
        (live("timelines", &charts(timelines, offers, &user, &form.typed)))
    };
    Ok(layout::document(
        trouble.map_or(form.status(), |error| error.kind().0),
        Some(&user),
        "/windows",
        "Windows",
        &body,
    ))
}

fn offers_table(quote: &Quote, user: &User) -> Markup {
    let rows = quote.offers.iter().take(OFFERS).map(|offer| {
        let is_later = quote.offers.iter().any(|other| other.site == offer.site && other.start_at < offer.start_at);
        let value = format!("{} {}{}", offer.site, offer.max_cost, if is_later { " later" } else { "" });
        [
            html! { (offer.site.as_str()) @for note in offer.hint.iter().chain(&offer.note) { small { (words(note)) } } },
            time(offer.start_at, user),
            time(offer.finish_by, user),
            or_dash(offer.grade.zip(offer.confidence).map(|(grade, chance)| feira_reports::jobs::grade(grade, chance))),
            text(offer.max_cost),
            html! { button name="offer" value=(value) formmethod="post" aria-label=(format!("Submit to {}", offer.site)) { "Submit" } },
        ]
    });
    html! {
        @if let Some(advice) = &quote.advice { p.fault role="alert" { (words(advice)) } } @else {
            (table(["Site", "Starts", "Ends by", "Promise", "At most, credits#", "Run it"], rows))
            @for refusal in quote.refusals.iter().take(OFFERS) { p.aside { (words(&format!("`{}` {}", refusal.site, refusal.reason))) } }
        }
    }
}

fn charts(timelines: Paged<Timeline>, offers: &[Offer], user: &User, query: &Query) -> Markup {
    let pager = query.pager("page", SITES, &timelines);
    html! {
        @if timelines.items.is_empty() { (layout::no_sites()) }
        @for site in timelines.items {
            @let (offer, caveat) = (offers.iter().find(|offer| offer.site == site.site), site.caveat);
            (timeline(site, user, offer))
            @if let Some(caveat) = caveat { p.aside { "Here " (caveat) "." } }
        }
        (pager)
    }
}

/// A site's coming time, with the window of an offer marked.
pub fn timeline(timeline: Timeline, user: &User, offer: Option<&Offer>) -> Markup {
    let Timeline {
        site,
        cpus,
        free_cpus,
        period,
        occupancy,
        ..
    } = timeline;
    let Occupancy {
        running,
        planned,
        reserved,
    } = occupancy;
    let layers = Layers {
        start: period.start.secs() as f64,
        end: period.end.secs() as f64,
        whole: cpus as f64,
        rest: "free".into(),
        layers: vec![
            ("running".into(), running),
            ("planned".into(), planned),
            ("reserved or down".into(), reserved),
        ],
        marked: offer.map(|offer| {
            (
                offer.start_at.secs() as f64,
                offer.finish_by.secs() as f64,
                "your job".into(),
            )
        }),
    };
    let title = format!(
        "{site}: {} of {} CPUs free now",
        grouped(free_cpus as f64),
        grouped(layers.whole)
    );
    chart(areas(
        &title,
        &Axis::linear("", Unit::Date(user.zone.clone())),
        &Axis::linear("CPUs", Unit::Number),
        &layers,
    ))
}
