//! The checks that ask the broker.

use feira_api::wire::{Quote, QuoteRequest, Site, Status};
use feira_api::{Client, Error, clock};
use feira_core::Span;
use feira_core::model::request::Request;
use feira_core::planning::timeline::Period;
use feira_formats::size::counted;

use super::{Check, Finding};
use crate::home::{Home, Login};

const LOGIN: Check = Check("login");
pub const CLOCK: Check = Check("clock");
pub const SITES: Check = Check("sites");
/// Deadlines and an attempt's expiry are instants, which each machine reads by its own clock.
const MOST_SKEW: Span = Span::from_secs(5);

/// A login that the broker has accepted.
pub struct Session {
    pub login: Login,
    pub client: Client,
    status: Status,
    /// The time from the question to the answer, by this machine's clock.
    asked: Period,
}

/// A machine that only `serves` sites needs no login.
pub fn log_in(home: &Home, serves: bool) -> (Finding, Option<Session>) {
    let how = "start a broker with `feira up`, or run `feira login URL` with a token from `feira user add`";
    let login = match home.login() {
        Ok(Some(login)) => login,
        Ok(None) if serves => return (LOGIN.warning("only an agent is set up here", how), None),
        Ok(None) => return (LOGIN.failed("you are not logged in", how), None),
        Err(error) => return (LOGIN.failed(format!("{error:#}"), how), None),
    };
    let is_own = home.serves(&login.url);
    let error = match open(login) {
        Ok(session) => {
            let Status { user, version, .. } = &session.status;
            let found = format!("`{user}` at {}, version {version}", session.login.url);
            let finding = match env!("CARGO_PKG_VERSION") {
                own if own == version => LOGIN.ok(found),
                own => LOGIN.warning(
                    format!("{found}; this is {own}"),
                    "install the same version on both",
                ),
            };
            return (finding, Some(session));
        }
        Err(error) => error,
    };
    let mend = match error.downcast_ref() {
        Some(Error::Unreachable { .. }) if is_own => "start it with `feira up`",
        Some(Error::Unreachable { .. }) => {
            "see that the broker runs, and that no firewall or proxy is in the way"
        }
        _ => {
            "check FEIRA_URL and FEIRA_TOKEN, or get a token from `feira user token NAME` and run `feira login`"
        }
    };
    (LOGIN.failed(format!("{error:#}"), mend), None)
}

fn open(login: Login) -> anyhow::Result<Session> {
    let (client, start) = (login.client()?, clock::now());
    let status = client.get("/status")?;
    Ok(Session {
        login,
        client,
        status,
        asked: Period {
            start,
            end: clock::now(),
        },
    })
}

pub fn clock(Session { status, asked, .. }: &Session) -> Finding {
    let mend = "turn on time synchronisation on both machines: `timedatectl set-ntp true`";
    match status.time {
        None => CLOCK.skipped("the broker does not tell its time"),
        Some(time) if time + MOST_SKEW < asked.start => CLOCK.failed(
            format!("{} ahead of the broker's", asked.start - time),
            mend,
        ),
        Some(time) if asked.end + MOST_SKEW < time => {
            CLOCK.failed(format!("{} behind the broker's", time - asked.end), mend)
        }
        Some(_) => CLOCK.ok(format!("within {MOST_SKEW} of the broker's")),
    }
}

pub fn sites(session: &Session) -> Vec<Finding> {
    let sites: Vec<Site> = match session.client.get("/sites") {
        Ok(sites) => sites,
        Err(error) => return vec![SITES.failed(error.to_string(), "read the broker's log")],
    };
    let troubles = sites.iter().filter_map(|site| {
        let found = format!(
            "`{}` cannot read its engine: {}",
            site.name,
            site.trouble.as_ref()?
        );
        Some(SITES.warning(found, "run `feira doctor` on that site's machine"))
    });
    let offline = Vec::from_iter(
        sites
            .iter()
            .filter(|site| !site.online)
            .map(|site| site.name.as_str()),
    );
    let online = format!(
        "{} online",
        counted((sites.len() - offline.len()) as u64, "site")
    );
    let start = "start each one's agent, with `feira up` or `feira agent`";
    let summary = match offline.join(", ") {
        _ if sites.is_empty() => SITES.failed(
            "the grid has none",
            "run `feira up`, or `feira site add NAME`",
        ),
        names if offline.len() == sites.len() => {
            SITES.failed(format!("all are offline: {names}"), start)
        }
        _ if offline.is_empty() => SITES.ok(online),
        names => SITES.warning(format!("{online}; offline: {names}"), start),
    };
    [summary].into_iter().chain(troubles).collect()
}

/// Tells if only portable jobs can run from here.
pub fn in_place(Session { client, login, .. }: &Session) -> Option<Finding> {
    let has_offers = |portable: bool| {
        let filesystem = Some(login.filesystem.clone());
        let request = Request {
            time: Some(Span::MINUTE),
            portable,
            filesystem,
            ..Request::default()
        };
        client
            .post::<Quote>("/quotes", &QuoteRequest(request))
            .is_ok_and(|quote| !quote.offers.is_empty())
    };
    (has_offers(true) && !has_offers(false)).then(|| {
        super::machine::FILESYSTEM.warning(
            format!("no site runs your jobs in place on `{}`, so each needs `--send` or `--dir`", login.filesystem),
            "if a site that trusts you shares these files, give `feira login` and its agent the same `--filesystem`",
        )
    })
}
