//! What the OpenAPI description says beyond the routes' own annotations.

use feira_api::wire::Problem;
use utoipa::OpenApi;
use utoipa::openapi::schema::AdditionalProperties;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{self, ContentBuilder, Ref, RefOr, ResponseBuilder, Schema};

/// The core's types inside a user's request. They pass over unknown fields themselves, and `Body`
/// refuses those.
const CLOSED: [&str; 16] = [
    "Array",
    "Content",
    "FileEntry",
    "IndexRange",
    "Inputs",
    "LogFiles",
    "Origin",
    "Part",
    "Payload",
    "QsubLines",
    "QsubOption",
    "Search",
    "Shape",
    "SiteSettings",
    "SlurmOption",
    "Weights",
];

#[derive(OpenApi)]
#[openapi(
    info(title = "Feira", description = "The broker of a Feira grid."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Head;

/// The description before any route is added.
pub fn head() -> openapi::OpenApi {
    Head::openapi()
}

/// Adds what holds for every route: the token, the form of a failure, and that no field of a
/// request is unknown.
pub fn complete(description: &mut openapi::OpenApi) {
    let components = description.components.get_or_insert_default();
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    components.add_security_scheme("token", bearer);
    for name in CLOSED {
        if let Some(RefOr::T(Schema::Object(object))) = components.schemas.get_mut(name) {
            object.additional_properties = Some(Box::new(AdditionalProperties::FreeForm(false)));
        }
    }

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
}
