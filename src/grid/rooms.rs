//! `feira room`.

use clap::Subcommand;
use feira_api::Client;
use feira_api::wire::{Done, IssuedToken, NewRoom, Room};
use feira_core::{Account, SiteName};

use super::sites::PolicyOptions;
use crate::failure::Exit;
use crate::output::{self, Format};

#[derive(Subcommand)]
pub enum Command {
    /// Add a room and print its token, with which each machine joins as a site of its own
    Add {
        name: SiteName,
        /// Who earns from its machines: you, or a group of yours [default: you]
        #[arg(long, value_name = "ACCOUNT")]
        owner: Option<Account>,
        #[command(flatten)]
        terms: Box<PolicyOptions>,
    },
    /// List your rooms and their sites
    List,
    /// Revoke a room's token and print a new one
    Token { name: SiteName },
    /// Revoke a room's token; the machines that have joined stay
    Revoke { name: SiteName },
}

pub fn perform(client: &Client, command: Command, format: Format) -> anyhow::Result<Exit> {
    let issued: IssuedToken = match command {
        Command::Add { name, owner, terms } => client.post(
            "/rooms",
            &NewRoom {
                name,
                owner,
                policy: (*terms).into(),
            },
        )?,
        Command::Token { name } => client.post(&format!("/rooms/{name}/token"), &())?,
        Command::Revoke { name } => {
            let done: Done = client.post(&format!("/rooms/{name}/revoke"), &())?;
            output::remark(format!(
                "no more machines can join `{name}`; those that have joined stay"
            ));
            return format.show(&done, |_| String::new());
        }
        Command::List => return list(client, format),
    };
    format.show(&issued, |issued| issued.token.clone())
}

fn list(client: &Client, format: Format) -> anyhow::Result<Exit> {
    let rooms: Vec<Room> = client.get("/rooms")?;
    format.remark_if_empty(
        &rooms,
        "you have no room; add one with `feira room add NAME`",
    );
    format.show(&rooms, |rooms| {
        let rows = rooms.iter().map(|room| {
            let token = if room.open { "valid" } else { "revoked" };
            [
                room.name.to_string(),
                room.owner.to_string(),
                token.into(),
                room.sites.len().to_string(),
            ]
        });
        output::table(["ROOM", "OWNER", "TOKEN", "MACHINES"], rows)
    })
}
