pub struct GridEngine;
impl GridEngine {
    pub fn connect(_: &crate::Options) -> anyhow::Result<super::local::Local> {
        anyhow::bail!("this driver is not built yet")
    }
    pub fn is_configured() -> bool {
        false
    }
}
