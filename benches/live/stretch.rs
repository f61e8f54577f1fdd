//! Finds the rows of a trace in which load moves most between applications. A row has a rate for each application.

/// In a quieter row, the mix of applications is largely counting noise.
const LEAST_RPS: f64 = 10.0;

/// The first of the `length` rows with the most movement, among those that are all busy enough.
pub fn most_moving(rows: &[Vec<f64>], length: usize) -> Option<usize> {
    let (mut best, mut most) = (None, 0.0);
    for (first, stretch) in rows.windows(length).enumerate() {
        let moved = movement(stretch);
        if moved > most && stretch.iter().all(|row| total(row) >= LEAST_RPS) {
            (best, most) = (Some(first), moved);
        }
    }
    best
}

/// The part of the requests that would have to go to another application for every row to have the same mix as the
/// whole stretch. A rise or fall of all together is no movement.
pub fn movement(stretch: &[Vec<f64>]) -> f64 {
    let all: f64 = stretch.iter().map(|row| total(row)).sum();
    let mut moved = 0.0;
    for app in 0..stretch[0].len() {
        let share = stretch.iter().map(|row| row[app]).sum::<f64>() / all;
        for row in stretch {
            moved += (row[app] - share * total(row)).max(0.0);
        }
    }
    moved / all
}

fn total(row: &[f64]) -> f64 {
    row.iter().sum()
}
