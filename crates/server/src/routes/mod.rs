//! The HTTP routes, and their OpenAPI description.

mod accounts;
mod agents;
mod body;
pub mod extract;
mod groups;
pub mod history;
pub mod jobs;
pub mod machines;
mod metrics;
mod probes;
mod rooms;
pub mod signatures;
mod sites;
pub mod submit;
mod sweeps;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::USER_AGENT;
use axum::http::{HeaderMap, Method, Uri};
use axum::routing::get;
use axum::{Json, Router};
use feira_api::clock;
use feira_api::token::Token;
use feira_api::wire::{IssuedToken, Problem, Status, VERSION};
use feira_core::model::limits::Limits;
use feira_core::{Instant, Span};
use utoipa::OpenApi;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use extract::Caller;
pub use history::recall;

use crate::error::{Answer, Error};
use crate::files::Files;
use crate::hub::{Desk, Hub};
use crate::store::Store;
use crate::{connections, turns};
use extract::User;

/// Room for the schedule of a very large site.
const AGENT_BODY_BYTES: usize = 64 << 20;

/// How long agents take to call a broker that is back.
const CALLING_BACK: Span = Span::from_secs(5);

/// What every route can reach.
pub struct App {
    pub hub: Hub,
    /// By hash. A copy of the store's, so that a wrong token costs the core nothing.
    pub tokens: RwLock<BTreeMap<String, Caller>>,
    pub files: Files,
    pub database: PathBuf,
    pub url: String,
    pub fingerprint: Option<String>,
    pub limits: Limits,
    pub market: feira_core::market::rules::Market,
    pub started_at: Instant,
    pub has_all_schedules: AtomicBool,
    /// Held while a history is added to or learned from, so that no record is learned twice or missed.
    pub learning: tokio::sync::Mutex<()>,
    pub pages: crate::pages::Memory,
    pub shares: turns::Shares,
}

pub type Shared = State<Arc<App>>;
pub type Routes = OpenApiRouter<Arc<App>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Feira", description = "The broker of a Feira grid."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Description;

pub fn router(app: Arc<App>) -> Router {
    // JSON spells a byte in at most six.
    let body_bytes =
        usize::try_from(app.limits.script_bytes.saturating_mul(6)).unwrap_or(usize::MAX);
    let api = Routes::new()
        .routes(routes!(status))
        .merge(accounts::routes())
        .merge(groups::routes())
        .merge(crate::pages::api())
        .merge(sites::routes())
        .merge(rooms::routes())
        .merge(machines::routes())
        .merge(signatures::routes())
        .merge(jobs::routes())
        .merge(sweeps::routes())
        .merge(submit::routes().layer(DefaultBodyLimit::max(body_bytes.max(1 << 20))))
        .merge(
            agents::routes()
                .merge(history::routes())
                .merge(probes::routes())
                .layer(DefaultBodyLimit::max(AGENT_BODY_BYTES)),
        );
    let (router, mut description) = Routes::with_openapi(Description::openapi())
        .nest("/api/v1", api)
        .split_for_parts();

    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    description
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    let problem = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("Problem")))
        .build();
    let failure = ResponseBuilder::new()
        .description("Why it failed")
        .content("application/json", problem)
        .build();
    for path in description.paths.paths.values_mut() {
        for operation in path.get.iter_mut().chain(&mut path.post) {
            operation
                .responses
                .responses
                .insert("default".into(), failure.clone().into());
        }
    }
    let description = Arc::new(description);
    router
        .route(
            "/api/v1/openapi.json",
            get(async move |_: Caller| Json(description)),
        )
        .merge(crate::pages::router(body_bytes))
        .route("/metrics", get(metrics::metrics))
        .route("/health", get(async || "ok\n"))
        .fallback(no_route)
        .layer(axum::middleware::from_fn(connections::guard))
        .with_state(app)
}

/// Feira's own client asks only for routes that its release has, so it is told which release this is.
async fn no_route(method: Method, uri: Uri, headers: HeaderMap) -> Error {
    let client = headers
        .get(USER_AGENT)
        .and_then(|value| value.to_str().ok()?.strip_prefix("feira/"));
    Error::NotFound(match client.filter(|version| *version != VERSION) {
        Some(client) => format!(
            "the broker is Feira {VERSION} and has no `{method} {}`, which Feira {client:.40} asks for; upgrade the broker",
            uri.path()
        ),
        None => "there is no such route; see /api/v1/openapi.json".into(),
    })
}

/// The broker, and whose token this is.
#[utoipa::path(get, path = "/status", responses((status = OK, body = Status)))]
async fn status(State(app): Shared, user: User) -> Json<Status> {
    Json(Status {
        url: app.url.clone(),
        version: VERSION.into(),
        user: user.name,
        administrator: user.administrator,
        limits: app.limits,
        market: app.market,
        time: Some(feira_api::clock::now()),
    })
}

impl App {
    /// Gives a new token to whom `find` returns, and revokes their old one.
    async fn issue(
        self: Arc<Self>,
        find: impl FnOnce(&mut Desk) -> Result<Caller, Error> + Send + 'static,
    ) -> Answer<IssuedToken> {
        let token = Token::generate(self.url.clone(), self.fingerprint.clone())?;
        self.set_token(Some(token.hash()), find).await?;
        Ok(Json(IssuedToken {
            token: token.to_string(),
        }))
    }

    async fn set_token(
        self: Arc<Self>,
        hash: Option<String>,
        find: impl FnOnce(&mut Desk) -> Result<Caller, Error> + Send + 'static,
    ) -> Result<(), Error> {
        let turn = turns::take(1).await;
        // In a task of its own, so that the copy follows the store even if the client hangs up.
        let done = tokio::spawn(async move {
            let _turn = turn;
            let stored = self.hub.call(move |desk| {
                let caller = find(desk)?;
                desk.save()?;
                desk.store.set_token(hash.as_deref(), &caller)?;
                Ok((hash, caller))
            });
            let (hash, caller) = stored.await?;
            let mut tokens = self.tokens.write().unwrap_or_else(PoisonError::into_inner);
            tokens.retain(|_, other| *other != caller);
            tokens.extend(hash.map(|hash| (hash, caller)));
            Ok(())
        });
        done.await.map_err(std::io::Error::from)?
    }

    /// Just after a start the agents are still calling back, and a job should not be refused for that.
    async fn await_first_schedules(&self) -> Result<(), Error> {
        let awaited = |desk: &mut Desk| {
            Ok(desk
                .broker
                .sites()
                .values()
                .any(|site| site.profile.agent_policy.is_some() && !site.has_schedule()))
        };
        while clock::now() < self.started_at + CALLING_BACK
            && !self.has_all_schedules.load(Ordering::Relaxed)
        {
            match self.hub.call(awaited).await? {
                true => tokio::time::sleep(Duration::from_millis(20)).await,
                false => self.has_all_schedules.store(true, Ordering::Relaxed),
            }
        }
        Ok(())
    }

    /// Reads the store beside the writer.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> rusqlite::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let database = self.database.clone();
        let turn = turns::take(turns::OF_A_READ).await;
        let found = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read(&Store::snapshot(&database)?)
        });
        Ok(Json(found.await.map_err(std::io::Error::from)??))
    }
}
