//! The types of GPUs, as jobs ask for them.

/// The word of a model's name that has its number, with the word before it if it is a number alone.
/// A MIG slice's type is its profile.
pub fn type_of(model: &str) -> Option<String> {
    let model = model.to_lowercase();
    if let Some((_, profile)) = model.split_once(" mig ") {
        return Some(profile.to_owned());
    }
    let words: Vec<&str> = model.split([' ', '-']).collect();
    let index = words
        .iter()
        .position(|word| word.contains(|c: char| c.is_ascii_digit()))?;
    let is_bare = words[index].bytes().all(|byte| byte.is_ascii_digit());
    let has_a_suffix = matches!(words.get(index + 1), Some(&("ti" | "super")));
    Some(words[index.saturating_sub(is_bare.into())..=index + usize::from(has_a_suffix)].concat())
}

/// Whether a type that a job wants is this one, which may be a model's whole name.
pub fn is_of_type(name: &str, wanted: &str) -> bool {
    let is_its_short_name =
        || type_of(name).is_some_and(|short| short.eq_ignore_ascii_case(wanted));
    name.eq_ignore_ascii_case(wanted) || name.contains(' ') && is_its_short_name()
}

#[cfg(test)]
mod tests {
    #[test]
    fn type_is_the_models_short_name() {
        let models = [
            "NVIDIA A100-SXM4-40GB",
            "Tesla T4",
            "NVIDIA GeForce RTX 2080 Ti",
            "NVIDIA RTX A6000",
            "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        ];
        assert_eq!(
            models.map(|model| super::type_of(model).unwrap()),
            ["a100", "t4", "rtx2080ti", "a6000", "1g.5gb"]
        );
    }
}
