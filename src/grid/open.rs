//! `feira open`.

use std::io::IsTerminal;
use std::process::{Command, Stdio};

use feira_api::Client;
use feira_api::wire::SignIn;
use serde_json::json;

use crate::failure::Exit;
use crate::home::variable;
use crate::output::{self, Format};

pub fn open(client: &Client, no_browser: bool, format: Format) -> anyhow::Result<Exit> {
    let url = format!(
        "{}{}",
        client.url(),
        client.post::<SignIn>("/sign-ins", &())?.path
    );
    let is_a_mac = cfg!(target_os = "macos");
    let has_a_screen = is_a_mac
        || variable("DISPLAY")
            .or(variable("WAYLAND_DISPLAY"))
            .is_some();
    let mut browser = Command::new(if is_a_mac { "open" } else { "xdg-open" });
    browser
        .arg(&url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let is_opened =
        !no_browser && has_a_screen && std::io::stdout().is_terminal() && browser.spawn().is_ok();
    let advice = if is_opened {
        "your browser opens this link"
    } else {
        "open this link in a browser"
    };
    output::remark(format!("{advice}; it works once, within five minutes"));
    format.show(&json!({ "url": url }), |_| url.clone())
}
