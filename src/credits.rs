//! `feira credits`.

use clap::Subcommand;
use feira_api::Client;
use feira_api::wire::{Audit, Balance, Entry, Payment};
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
    Statement { account: Option<Account> },
    /// Add every entry up again; exit 1 if a balance differs
    Audit,
}

pub fn perform(client: &Client, command: Command, format: Format) -> anyhow::Result<Exit> {
    let whose = |account: Option<Account>| account.map(|name| format!("account={name}")).unwrap_or_default();
    let balance: Balance = match command {
        Command::Balance { account } => client.get(&format!("/credits/balance?{}", whose(account)))?,
        Command::Grant { account, amount } => {
            client.post("/credits/grant", &Payment { to: account, amount })?
        }
        Command::Send { account, amount } => {
            client.post("/credits/send", &Payment { to: account, amount })?
        }
        Command::Statement { account } => return statement(client, &whose(account), format),
        Command::Audit => return audit(client, format),
    };
    format.show(&balance, |Balance { account, available, held }| {
        output::table(
            ["ACCOUNT", "AVAILABLE", "HELD"],
            [[account.to_string(), available.to_string(), held.to_string()]],
        )
    })
}

fn statement(client: &Client, whose: &str, format: Format) -> anyhow::Result<Exit> {
    let mut entries = Vec::<Entry>::new();
    loop {
        let after = entries.last().map_or(0, |entry| entry.id);
        match client.get::<Vec<Entry>>(&format!("/credits/statement?after={after}&{whose}"))? {
            page if page.is_empty() => break,
            page => entries.extend(page),
        }
    }
    format.remark_if_empty(&entries, "the account has no entries yet");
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
        output::table(["TIME", "KIND", "FROM", "TO", "CREDITS", "JOB"], rows)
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
