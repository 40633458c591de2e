//! What keeps slow and silent connections from using the broker up.

use std::io;
use std::net::{SocketAddr, TcpListener};

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use axum_server::Server;
use axum_server::accept::NoDelayAcceptor;
use feira_api::wire::LONGEST_SILENCE;
use futures_util::StreamExt;
use hyper_util::rt::TokioTimer;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::turns;

pub fn server(listener: TcpListener) -> io::Result<Server<SocketAddr, NoDelayAcceptor>> {
    // Each connection is an open file, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .ok();
    // The wait for the bytes that tell HTTP/2 from HTTP/1 would have no timeout.
    let mut server = axum_server::from_tcp(listener)?
        .acceptor(NoDelayAcceptor::new())
        .http1_only();
    server
        .http_builder()
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(Some(LONGEST_SILENCE.into()));
    Ok(server)
}

/// Goes around every route.
pub async fn guard(request: Request, next: Next) -> Response {
    turns::serve(next.run(request.map(impatient))).await
}

/// A body may take any time, as long as it keeps coming.
fn impatient(body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let next = |mut chunks: BodyDataStream| async move {
        let stalled = |_| axum::Error::new(format!("nothing came for {LONGEST_SILENCE}"));
        let chunk = tokio::time::timeout(LONGEST_SILENCE.into(), chunks.next())
            .await
            .map_err(stalled)?;
        Ok::<_, axum::Error>(chunk.transpose()?.map(|chunk| (chunk, chunks)))
    };
    Body::from_stream(futures_util::stream::try_unfold(
        body.into_data_stream(),
        next,
    ))
}
