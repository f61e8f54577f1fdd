use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_control::{AppStatus, Cluster, reserve, words};
use bourse_protocol::{Change, Cores, Reservation};
use clap::ArgGroup;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::exit::Refusal;
use crate::options::{Contact, duration};
use crate::output::print;

/// Book warm capacity for a surge that is known in advance; what cannot fit is refused at once
///
/// `bourse status APP` lists its reservations. Booking the same period again replaces it.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("end").args(["length", "until", "cancel"]).required(true))]
#[command(group = ArgGroup::new("size").args(["cpu", "rps", "instances", "cancel"]).required(true).multiple(true))]
pub struct Args {
    /// The application's name
    app: String,
    /// The next 09:00, a local 2027-03-01 09:00, or 2027-03-01T09:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// How long it lasts, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    length: Option<Duration>,
    /// When it ends
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Cores guaranteed to the application as a whole
    #[arg(long, value_name = "CORES", value_parser = positive)]
    cpu: Option<f64>,
    /// The cores for this many requests a second, at their measured cost
    #[arg(long, value_name = "RATE", value_parser = positive, conflicts_with = "cpu")]
    rps: Option<f64>,
    /// Instances kept warm, each on a node of its own
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    instances: Option<u32>,
    /// Cancel the reservations that start at --from, or all of them
    #[arg(long, conflicts_with_all = ["cpu", "rps", "instances"])]
    cancel: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (zone, now) = (TimeZone::system(), Timestamp::now());
        let from = self.from.as_deref().map(|text| time(text, now, &zone)).transpose().context(unreserved())?;
        let cluster = self.contact.administer().await?;
        let view = cluster.view().await?;
        let (_, app) = view.app(&self.app)?;

        let (change, outcome) = if self.cancel {
            let (cancelled, reservations): (Vec<_>, _) =
                app.reservations.iter().cloned().partition(|booked| from.is_none_or(|from| booked.from == from));
            if cancelled.is_empty() {
                bail!(Refusal(format!("{0} has no such reservation; `bourse status {0}` lists them", app.name)));
            }
            let outcome = format!("Cancelled {} of {}.", words::count(cancelled.len(), "reservation"), app.name);
            (Change::SetReservations { app: app.name.clone(), reservations }, outcome)
        } else {
            let booking = self.booking(app, from.unwrap_or(now), &zone).context(unreserved())?;
            let outcome = format!("Reserved for {}: {}.", app.name, words::reservation(&booking));
            (reserve(&view, &self.app, booking)?, outcome)
        };
        cluster.publish(vec![change]).await?;
        Ok(print(&outcome)?)
    }

    fn booking(&self, app: &AppStatus, from: Timestamp, zone: &TimeZone) -> Result<Reservation> {
        let until = match &self.until {
            Some(text) => time(text, from, zone)?,
            None => from.checked_add(self.length.unwrap_or_default())?,
        };
        let cpu = match self.rps {
            Some(rate) => rate / 1000.0 * app.cpu_ms_per_request.context("its cost is not measured yet; give --cpu")?,
            None => self.cpu.unwrap_or(0.0),
        };
        Ok(Reservation { from, until, cpu: Cores(cpu), instances: self.instances.unwrap_or(1) })
    }
}

fn unreserved() -> Refusal {
    Refusal("nothing was changed".to_owned())
}

fn positive(text: &str) -> Result<f64> {
    text.trim().parse().ok().filter(|number| (0.001..=1e9).contains(number)).context("write a positive number")
}

/// A bare time of day is the first after `after`. One that a change of the clocks skips or repeats is refused.
fn time(text: &str, after: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
    let text = text.trim();
    if let Ok(exact) = text.parse() {
        return Ok(exact);
    }
    let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() };
    let local = match (text.parse::<civil::DateTime>(), padded.parse::<civil::Time>()) {
        (Ok(local), _) => local,
        (_, Ok(time)) if text.contains(':') && text.chars().all(|c| c.is_ascii_digit() || c == ':') => {
            let now = zone.to_datetime(after);
            if time > now.time() { now.date() } else { now.date().tomorrow()? }.to_datetime(time)
        }
        _ => bail!("`{text}` is not a time; write it like 09:00, 2027-03-01 09:00 or 2027-03-01T09:00Z"),
    };
    let unclear = || format!("the clocks change at {local}; add an offset, such as +01:00");
    zone.to_ambiguous_timestamp(local).unambiguous().with_context(unclear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_local_unless_they_say_otherwise_and_never_guessed() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let read = |text| time(text, "2027-03-01T10:00Z".parse().unwrap(), &zone).map(|at| at.to_string()).ok();
        assert_eq!(read("12:00").unwrap(), "2027-03-01T11:00:00Z");
        assert_eq!(read("9:00").unwrap(), "2027-03-02T08:00:00Z");
        assert_eq!(read("2027-07-01 09:00").unwrap(), "2027-07-01T07:00:00Z");
        assert_eq!(read("2027-07-01T09:00Z").unwrap(), "2027-07-01T09:00:00Z");
        assert_eq!(["2027-03-28 02:30", "01/02/2027", "2027", "09:00+05:00"].map(read), [None, None, None, None]);
    }
}
