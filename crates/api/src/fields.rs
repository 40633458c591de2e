//! Naming the fields of a JSON message that this release does not know.

use serde_ignored::Path;

/// The keys and indices that lead to a field, from the outside in.
pub fn names(path: &Path<'_>) -> Vec<String> {
    let (parent, name) = match path {
        Path::Root => return Vec::new(),
        Path::Seq { parent, index } => (parent, Some(index.to_string())),
        Path::Map { parent, key } => (parent, Some(key.clone())),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => (parent, None),
    };
    names(parent).into_iter().chain(name).collect()
}
