//! `feira credits`.

use clap::Subcommand;
use feira_api::Client;
use feira_api::wire::{Audit, Balance, Entry, Group, Payment};
use feira_core::{Account, Credits};

use crate::failure::Exit;
use crate::output::{self, Format, or_dash};

#[derive(Subcommand)]
pub enum Command {
    /// Show an account's credits
    Balance { account: Option<Account> },
    /// Issue credits to an account (administrators)
    Grant {
        account: Account,
        #[arg(allow_negative_numbers = true)]
        amount: Credits,
    },
    /// Move your own credits to another account
    Send {
        account: Account,
        #[arg(allow_negative_numbers = true)]
        amount: Credits,
    },
    /// List an account's entries, oldest first
    Statement {
        account: Option<Account>,
        /// Write CSV, with times in Unix seconds
        #[arg(long)]
        csv: bool,
    },
    /// Add every entry up again; exit 1 if a balance differs
    Audit,
}

pub fn perform(client: &Client, command: Command, format: Format) -> anyhow::Result<Exit> {
    let whose = |account: Option<Account>| {
        account
            .map(|name| format!("account={name}"))
            .unwrap_or_default()
    };
    let balance: Balance = match command {
        Command::Balance { account } => {
            client.get(&format!("/credits/balance?{}", whose(account)))?
        }
        Command::Grant { account, amount } => client.post(
            "/credits/grant",
            &Payment {
                to: account,
                amount,
            },
        )?,
        Command::Send { account, amount } => client.post(
            "/credits/send",
            &Payment {
                to: account,
                amount,
            },
        )?,
        Command::Statement { account, csv } => {
            let entries = entries(client, &whose(account.clone()))?;
            return if csv {
                write_csv(&entries)
            } else {
                statement(client, account, &entries, format)
            };
        }
        Command::Audit => return audit(client, format),
    };
    format.show(
        &balance,
        |Balance {
             account,
             available,
             held,
         }| {
            output::table(
                ["ACCOUNT", "AVAILABLE", "HELD"],
                [[account.to_string(), available.to_string(), held.to_string()]],
            )
        },
    )
}

fn entries(client: &Client, whose: &str) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::<Entry>::new();
    loop {
        let after = entries.last().map_or(0, |entry| entry.id);
        match client.get::<Vec<Entry>>(&format!("/credits/statement?after={after}&{whose}"))? {
            page if page.is_empty() => return Ok(entries),
            page => entries.extend(page),
        }
    }
}

/// No name starts as a formula does.
fn write_csv(entries: &[Entry]) -> anyhow::Result<Exit> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["id", "time", "kind", "from", "to", "amount", "job"])?;
    for Entry {
        id,
        at,
        kind,
        from,
        to,
        amount,
        job,
    } in entries
    {
        csv.serialize((id, at.secs(), kind, from, to, amount, job))?;
    }
    output::write(&csv.into_inner()?).map(|()| Exit::DONE)
}

/// A group's ends with what each member gave, earned and spent.
fn statement(
    client: &Client,
    account: Option<Account>,
    entries: &[Entry],
    format: Format,
) -> anyhow::Result<Exit> {
    let group = client
        .get::<Vec<Group>>("/groups")?
        .into_iter()
        .find(|group| Some(&group.name) == account.as_ref());
    let members = group
        .map(|group| format!("\n\n{}", crate::groups::describe(&group)))
        .unwrap_or_default();
    format.remark_if_empty(entries, "the account has no entries yet");
    format.show(&entries, |entries| {
        let rows = entries.iter().map(|entry| {
            let (from, to) = (or_dash(entry.from.as_ref()), entry.to.to_string());
            [
                output::short_time(entry.at),
                entry.kind.clone(),
                from,
                to,
                entry.amount.to_string(),
                or_dash(entry.job),
            ]
        });
        output::table(["TIME", "KIND", "FROM", "TO", "CREDITS", "JOB"], rows) + &members
    })
}

fn audit(client: &Client, format: Format) -> anyhow::Result<Exit> {
    let audit: Audit = client.get("/credits/audit")?;
    format.show(&audit, |audit| match audit.ok {
        true => format!(
            "every balance agrees with the entries ({} entries, {} credits issued)",
            audit.entries, audit.issued
        ),
        false => audit.differences.join("\n"),
    })?;
    Ok(Exit::done_if(audit.ok))
}
