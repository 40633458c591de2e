//! The archives of inputs and outputs, which lie beside the database. The broker never opens one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use feira_core::AttemptId;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::error::Error;

#[derive(Clone)]
pub struct Files {
    dir: PathBuf,
}

impl Files {
    pub fn open(broker_dir: &Path) -> io::Result<Self> {
        let dir = broker_dir.join("files");
        let partial = dir.join("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir_all(partial)?;
        Ok(Self { dir })
    }

    /// `id` is one that the broker made.
    pub fn inputs(&self, id: &str) -> PathBuf {
        self.dir.join(format!("inputs-{id}.tar"))
    }

    pub fn outputs(&self, attempt: AttemptId) -> PathBuf {
        self.dir.join(format!("outputs-{attempt}.tar"))
    }

    /// Writes a body to `path`, whole or not at all, and returns its size.
    pub async fn receive(&self, body: Body, path: &Path, most: u64) -> Result<u64, Error> {
        let (file, partial) =
            tempfile::NamedTempFile::new_in(self.dir.join("partial"))?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let mut chunks = body.into_data_stream();
        let mut size = 0;
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|error| Error::Invalid(format!("the upload broke off: {error}")))?;
            size += chunk.len() as u64;
            if size > most {
                return Err(Error::TooLarge(format!(
                    "the files are past the limit of {}",
                    feira_formats::size::in_words(most)
                )));
            }
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        partial.persist(path).map_err(io::Error::from)?;
        tokio::fs::File::open(&self.dir).await?.sync_all().await?;
        Ok(size)
    }
}

pub async fn send(path: &Path) -> Result<Response, Error> {
    let file = tokio::fs::File::open(path)
        .await
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Error::NotFound("the broker no longer has these files".into())
            }
            _ => error.into(),
        })?;
    let size = file.metadata().await?.len().to_string();
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar".to_owned()),
        (header::CONTENT_LENGTH, size),
        (header::CONTENT_DISPOSITION, "attachment".to_owned()),
    ];
    Ok((
        headers,
        Body::from_stream(ReaderStream::with_capacity(file, 1 << 16)),
    )
        .into_response())
}
