//! Booking warm capacity for a period.

use bourse_market::{Misfit, check_fit};
use bourse_protocol::{App, Change, Reservation};

use crate::{Error, Result, View, words};

const MAX_RESERVATIONS: usize = 100;

/// The change that adds `booking`, if it fits beside every other guarantee on the nodes that are up now.
pub fn reserve(view: &View, name: &str, booking: Reservation) -> Result<Change> {
    let (app, status) = view.app(name)?;
    let refuse = |why: String| Err(Error::CannotReserve { app: app.name.clone(), why });
    if booking.until <= booking.from.max(view.status.at) {
        return refuse("the period must end after it starts, and in the future".to_owned());
    }
    if let Some(most) = app.spec.max_instances.filter(|most| booking.instances > *most) {
        return refuse(format!("its `max_instances` is {most}"));
    }
    if let Some(why) = view.unplaceable(&app.spec) {
        return refuse(why);
    }

    let period = booking.from.max(view.status.at)..booking.until;
    let mut reservations = status.reservations.clone();
    reservations.retain(|booked| (booked.from, booked.until) != (booking.from, booking.until));
    reservations.push(booking);
    reservations.sort_by_key(|booked| booked.from);
    if reservations.len() > MAX_RESERVATIONS {
        return refuse(format!("it already has {MAX_RESERVATIONS} reservations"));
    }

    let booked = App { reservations, ..app.clone() };
    let nodes: Vec<_> = view.open_nodes().map(|(_, node)| node).collect();
    match check_fit(&nodes, &view.survey.catalogue, &booked, period.clone()) {
        Ok(()) => Ok(Change::SetReservations { app: booked.name, reservations: booked.reservations }),
        Err(Misfit { at, app: loser, wanted, room }) => refuse(format!(
            "at {} the nodes would have room for only {} of the {} guaranteed to {loser}",
            words::time(at.max(period.start)),
            words::capacity(room.cpu, room.instances),
            words::capacity(wanted.cpu, wanted.instances),
        )),
    }
}
