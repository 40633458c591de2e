//! Who belongs to a grid: `feira status`, `login`, `user`, `site` and `sites`.

use std::io::{IsTerminal, Read};

use clap::{Args, Subcommand};
use feira_api::Client;
use feira_api::host::host_name;
use feira_api::wire::{IssuedToken, NewSite, NewUser, Site, Status, User};
use feira_core::{Account, Credits, SiteName};
use serde::Serialize;

use super::agent::read_token;
use crate::failure::Exit;
use crate::home::{Home, Login, variable};
use crate::output::{self, Format, or_dash};

#[derive(Args)]
pub struct LogIn {
    /// The broker's address [default: the one in the token]
    url: Option<String>,
    /// Your token, or a file that holds it [default: FEIRA_TOKEN, or else standard input]
    #[arg(long)]
    token: Option<String>,
    /// Your jobs run in place at sites whose filesystem has this name [default: the host name]
    #[arg(long, value_name = "NAME")]
    filesystem: Option<String>,
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a user and print their token (administrators)
    Add {
        name: Account,
        /// Make them an administrator
        #[arg(long)]
        admin: bool,
    },
    /// Revoke a user's token and print a new one
    Token { name: Account },
    /// List the users (administrators)
    List,
}

#[derive(Subcommand)]
pub enum SiteCommand {
    /// Add a site and print its join token
    Add {
        name: SiteName,
        /// Who earns from it, and whom its agent trusts [default: you]
        #[arg(long, value_name = "ACCOUNT")]
        owner: Option<Account>,
        /// For one CPU-hour [default: 1]
        #[arg(long, value_name = "CREDITS", allow_negative_numbers = true)]
        price: Option<Credits>,
        /// How the price is set
        #[arg(long, value_parser = ["fixed"], default_value = "fixed")]
        pricing: String,
    },
    /// Revoke a site's token and print a new one
    Token { name: SiteName },
}

#[derive(Serialize)]
struct Described {
    #[serde(flatten)]
    status: Status,
    /// The broker's, when it runs from this home.
    pid: Option<u32>,
    filesystem: String,
}

pub fn status(home: &Home, format: Format) -> anyhow::Result<Exit> {
    describe(home, &home.required_login()?, format)
}

pub fn describe(home: &Home, login: &Login, format: Format) -> anyhow::Result<Exit> {
    let status: Status = login.client()?.get("/status")?;
    let holder = feira_api::host::holder(&home.broker_dir());
    let own = holder
        .filter(|holder| holder.host == host_name() && (home.serves(&login.url) || home.serves(&status.url)));
    let described =
        Described { status, pid: own.map(|holder| holder.pid), filesystem: login.filesystem.clone() };
    format.show(&described, |Described { status, pid, filesystem }| {
        output::facts([
            ("broker", Some(status.url.clone())),
            ("version", Some(status.version.clone())),
            ("pid", pid.map(|pid| pid.to_string())),
            (
                "user",
                Some(format!(
                    "{}{}",
                    status.user,
                    if status.administrator { " (administrator)" } else { "" }
                )),
            ),
            ("filesystem", Some(filesystem.clone())),
        ])
    })
}

pub fn log_in(home: &Home, LogIn { url, token, filesystem }: LogIn) -> anyhow::Result<Exit> {
    let token = read_token(&token.or_else(|| variable("FEIRA_TOKEN")).map_or_else(ask_for_token, Ok)?)?;
    let url = url.map_or_else(|| token.url.clone(), |url| url.trim_end_matches('/').to_owned());
    let login = Login { url, token: token.to_string(), filesystem: filesystem.unwrap_or_else(host_name) };
    let status: Status = login.client()?.get("/status")?;
    home.save_login(&login)?;
    output::remark(format!("logged in to {} as `{}`", login.url, status.user));
    Ok(Exit::DONE)
}

fn ask_for_token() -> std::io::Result<String> {
    if std::io::stdin().is_terminal() {
        output::remark("paste your token, and press Enter");
    }
    let mut line = String::new();
    std::io::BufRead::read_line(&mut std::io::stdin().lock().take(4096), &mut line).map(|_| line)
}

pub fn user(home: &Home, command: UserCommand, format: Format) -> anyhow::Result<Exit> {
    let client = home.client()?;
    let issued: IssuedToken = match command {
        UserCommand::Add { name, admin } => client.post("/users", &NewUser { name, administrator: admin })?,
        UserCommand::Token { name } => {
            let is_own = client.get::<Status>("/status")?.user == name && variable("FEIRA_TOKEN").is_none();
            let issued: IssuedToken = client.post(&format!("/users/{name}/token"), &())?;
            if let Some(login) = home.stored_login()?.filter(|_| is_own) {
                home.save_login(&Login { token: issued.token.clone(), ..login })?;
            }
            issued
        }
        UserCommand::List => {
            return format.show(&client.get::<Vec<User>>("/users")?, |users| {
                let role = |user: &User| if user.administrator { "administrator" } else { "user" }.to_owned();
                output::table(["NAME", "ROLE"], users.iter().map(|user| [user.name.to_string(), role(user)]))
            });
        }
    };
    format.show(&issued, |issued| issued.token.clone())
}

pub fn site(client: &Client, command: SiteCommand, format: Format) -> anyhow::Result<Exit> {
    let issued: IssuedToken = match command {
        SiteCommand::Add { name, owner, price, .. } => {
            client.post("/sites", &NewSite { name, owner, price })?
        }
        SiteCommand::Token { name } => client.post(&format!("/sites/{name}/token"), &())?,
    };
    format.show(&issued, |issued| issued.token.clone())
}

pub fn sites(client: &Client, format: Format) -> anyhow::Result<Exit> {
    let sites: Vec<Site> = client.get("/sites")?;
    format.remark_if_empty(&sites, "the grid has no site yet; add one with `feira site add NAME`");
    format.show(&sites, |sites| {
        let rows = sites.iter().map(|site| {
            let state = match site {
                Site { online: true, .. } => "online",
                Site { driver: None, .. } => "not joined",
                _ => "offline",
            };
            [
                site.name.to_string(),
                site.owner.to_string(),
                or_dash(site.driver.as_ref()),
                state.to_owned(),
                site.cpus.to_string(),
                site.gpus.to_string(),
                site.price.to_string(),
                if site.lends { "yes" } else { "no" }.to_owned(),
                format!("{} of {}", site.promises_kept, site.promises_kept + site.promises_missed),
                site.tags.join(","),
            ]
        });
        output::table(
            ["SITE", "OWNER", "DRIVER", "STATE", "CPUS", "GPUS", "PRICE", "LENT", "PROMISES KEPT", "TAGS"],
            rows,
        )
    })?;
    for (name, trouble) in sites.iter().filter_map(|site| Some((&site.name, site.trouble.as_ref()?))) {
        output::remark(format!("`{name}` cannot read its engine: {trouble}"));
    }
    Ok(Exit::DONE)
}
