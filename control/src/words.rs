//! Figures and reasons in plain words, the same in the terminal and on a page.

use bourse_protocol::{
    AppName, Cause, Cores, InstanceId, MemberId, Reason, Reservation, Revision, Roster, Shortage, Waiting, Worth,
};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// About three significant digits, without trailing zeros.
pub fn number(value: f64) -> String {
    let (scaled, suffix) = match value.abs() {
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = match scaled.abs() {
        100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        0.001.. => 3,
        1e-6.. => 6,
        _ => return "0".to_owned(),
    };
    let digits = format!("{scaled:.decimals$}");
    let digits = if decimals == 0 { &digits } else { digits.trim_end_matches('0').trim_end_matches('.') };
    format!("{digits}{suffix}")
}

/// Never rounds a part to all or to nothing.
pub fn percent(fraction: f64) -> String {
    match fraction * 100.0 {
        ..0.000_1 => "0%".to_owned(),
        ..1.0 => "<1%".to_owned(),
        nearly @ 99.0..99.999_9 => format!("{:.1}%", nearly.min(99.9)),
        whole => format!("{whole:.0}%"),
    }
}

pub fn count(how_many: usize, noun: &str) -> String {
    format!("{how_many} {noun}{}", if how_many == 1 { "" } else { "s" })
}

pub fn cores(cores: f64) -> String {
    format!("{} {}", number(cores), if cores == 1.0 { "core" } else { "cores" })
}

/// Names the first few, and counts the rest.
pub fn list<T: AsRef<str>>(names: &[T]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    match names.as_slice() {
        [] => "none".to_owned(),
        [only] => (*only).to_owned(),
        [first @ .., last] if first.len() < 4 => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", names[..3].join(", "), names.len() - 3),
    }
}

pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn milliseconds(ms: f64) -> String {
    if ms < 1000.0 { format!("{} ms", number(ms)) } else { format!("{} s", number(ms / 1000.0)) }
}

/// Completes "requests queue for".
pub fn shortage(shortage: Shortage) -> &'static str {
    match shortage {
        Shortage::Cpu => "CPU",
        Shortage::Workers => "a free worker",
        Shortage::Start => "an instance to start",
        Shortage::Instance => "an instance that answers",
    }
}

/// For what and how long. Completes "requests queue".
pub(crate) fn wait(waiting: &Waiting) -> String {
    let times = format!("(median {}, p99 {})", milliseconds(waiting.p50_ms), milliseconds(waiting.p99_ms));
    match waiting.cause {
        Some(cause) => format!("for {} {times}", shortage(cause)),
        None => times,
    }
}

/// All that is known of a queue. Completes "its requests".
pub fn waiting(waiting: &Waiting) -> String {
    let has_queue = waiting.cause.is_some() || waiting.p99_ms > 0.0 || waiting.queued > 0;
    let queue = match has_queue {
        true => format!("queue {}; {} queued now", wait(waiting), waiting.queued),
        false => "do not queue".to_owned(),
    };
    match waiting.gave_up {
        0 => queue,
        clients => format!("{queue}; {} gave up lately", count(clients as usize, "client")),
    }
}

pub fn age(seconds: i64) -> String {
    match seconds {
        ..1 => "just now".to_owned(),
        1..60 => format!("{seconds} s ago"),
        60..3600 => format!("{} min ago", seconds / 60),
        3600..172_800 => format!("{} h ago", seconds / 3600),
        _ => format!("{} days ago", seconds / 86_400),
    }
}

/// Its first digits, which are enough to tell it by.
pub fn revision(revision: Revision) -> String {
    format!("{:.8}", revision.to_string())
}

/// Its first digits, likewise.
pub fn instance(id: InstanceId) -> String {
    format!("{:.6}", id.to_string())
}

pub fn worth(worth: Worth) -> String {
    match worth {
        Worth::Priority(priority) => format!("priority {priority}"),
        Worth::PerRequest(value) => format!("a value of {value} per request"),
    }
}

/// In this machine's time zone.
pub fn time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%F %R %Z").to_string()
}

pub fn capacity(cpu: Cores, instances: u32) -> String {
    format!("{} and {}", cores(cpu.0), count(instances as usize, "instance"))
}

pub fn reservation(booked: &Reservation) -> String {
    format!("{}, from {} until {}", capacity(booked.cpu, booked.instances), time(booked.from), time(booked.until))
}

pub(crate) fn member(roster: &Roster, id: MemberId) -> String {
    roster.get(id).map_or_else(|| format!("{:.8}", id.to_string()), |member| member.name.clone())
}

/// Completes "it was sold, or runs here, because".
pub(crate) fn reason(reason: &Reason, roster: &Roster) -> String {
    match reason {
        Reason::Minimum => "the application was below its minimum".to_owned(),
        Reason::Overflow { seller } => format!("{} could not serve it all", member(roster, *seller)),
        Reason::Balance { seller } => format!("{} had less room", member(roster, *seller)),
        Reason::Spare => "free memory is kept warm for a surge".to_owned(),
        Reason::Saturation => "one instance cannot use all the CPU that its share needs".to_owned(),
        Reason::Waiting => "requests were waiting for the other instances".to_owned(),
        Reason::Room => "busier work needed the memory where it ran before".to_owned(),
        Reason::Update => "it replaces an older revision".to_owned(),
        Reason::Moved { seller } => format!("it was moved from {}", member(roster, *seller)),
        Reason::Adopted => "it was running when the node's daemon restarted".to_owned(),
        Reason::Unknown => "of a reason that this version does not know".to_owned(),
    }
}

/// Is followed by "on NODE".
pub(crate) fn cause(app: &AppName, cause: &Cause) -> String {
    match cause {
        Cause::Outbid { by } => format!("outbid by {by}"),
        Cause::NoCpu => "no more CPU".to_owned(),
        Cause::NoMemory => "no free memory".to_owned(),
        Cause::Failing { detail, .. } => format!("failing ({})", failure(app, detail)),
        Cause::Unknown => "held back".to_owned(),
    }
}

/// The reason, which is the first line of `detail`. The other lines are the end of a log.
pub(crate) fn failure(app: &AppName, detail: &str) -> String {
    match detail.split_once('\n') {
        // The log is the service's, and the service has a problem of its own that points to it.
        Some((reason, _)) if reason.starts_with("its service ") => reason.to_owned(),
        Some((reason, _)) => format!("{reason}; see `bourse logs {app}`"),
        None => detail.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_about_three_digits() {
        let written = [0.0, -0.0, 0.004, 1.5, 10.0, 120.4, 1000.0, 25_300.0, 2e6].map(number);
        assert_eq!(written, ["0", "0", "0.004", "1.5", "10", "120", "1000", "25.3k", "2M"]);
    }

    #[test]
    fn a_part_is_never_rounded_to_all_or_nothing() {
        assert_eq!([0.0, 0.001, 0.5, 0.9999, 1.0].map(percent), ["0%", "<1%", "50%", "99.9%", "100%"]);
    }

    #[test]
    fn a_long_list_is_cut_short() {
        assert_eq!(list(&["a", "b", "c"]), "a, b and c");
        assert_eq!(list(&["a", "b", "c", "d", "e"]), "a, b, c and 2 more");
    }
}
