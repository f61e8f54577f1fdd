//! A table that can be searched, sorted and paged.

use std::cmp::Ordering;

use maud::{Markup, html};

use super::layout::Choices;
use super::parts::nothing;

const ROWS_PER_PAGE: usize = 100;

pub struct Column<T> {
    heading: &'static str,
    /// `number` aligns it right, and `wide` leaves it out on a phone.
    class: &'static str,
    /// The order of a first click on the heading.
    order: fn(&T, &T) -> Ordering,
    cell: fn(&T) -> Markup,
}

impl<T> Column<T> {
    pub const fn new(
        heading: &'static str,
        class: &'static str,
        order: fn(&T, &T) -> Ordering,
        cell: fn(&T) -> Markup,
    ) -> Self {
        Self { heading, class, order, cell }
    }
}

pub fn search_box(choices: &Choices, label: &str) -> Markup {
    html! {
        form.search role="search" data-live {
            input type="search" name="q" value=(choices.q) placeholder=(label) aria-label=(label) autocomplete="off";
            input type="hidden" name="sort" value=(choices.sort);
        }
    }
}

/// Whether any of `texts` has what was searched for.
pub fn is_wanted<'a>(choices: &Choices, texts: impl IntoIterator<Item = &'a str>) -> bool {
    let wanted = choices.q.trim().to_lowercase();
    wanted.is_empty() || texts.into_iter().any(|text| text.to_lowercase().contains(&wanted))
}

/// Rows stay in the order given until a heading is clicked.
pub fn table<T>(choices: &Choices, columns: &[Column<T>], mut rows: Vec<&T>) -> Markup {
    let (heading, reversed) = choices.sort.strip_prefix('-').map_or((&*choices.sort, false), |rest| (rest, true));
    if let Some(column) = columns.iter().find(|column| column.heading == heading) {
        rows.sort_by(|a, b| if reversed { (column.order)(b, a) } else { (column.order)(a, b) });
    }
    let (shown, pager) = paged(choices, &rows);
    let sortable = |column: &Column<T>| {
        let sorted = column.heading == heading;
        let next = format!("{}{}", if sorted && !reversed { "-" } else { "" }, column.heading);
        html! {
            a href=(address(choices, &next, 0)) aria-current=[sorted.then_some("true")] {
                (column.heading) @if sorted { @if reversed { " ↑" } @else { " ↓" } }
            }
        }
    };
    html! { (grid(columns, sortable, shown.iter().copied())) (pager) }
}

pub fn plain_table<'a, T: 'a>(columns: &[Column<T>], rows: impl Iterator<Item = &'a T>) -> Markup {
    grid(columns, |column| html! { (column.heading) }, rows)
}

fn grid<'a, T: 'a>(
    columns: &[Column<T>],
    heading: impl Fn(&Column<T>) -> Markup,
    rows: impl Iterator<Item = &'a T>,
) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr { @for column in columns { th class=(column.class) { (heading(column)) } } } }
                tbody { @for row in rows {
                    tr { @for column in columns { td class=(column.class) { ((column.cell)(row)) } } }
                } }
            }
        }
    }
}

/// The rows of the chosen page, and links to the pages beside it.
pub fn paged<'a, T>(choices: &Choices, rows: &'a [T]) -> (&'a [T], Markup) {
    let last = rows.len().saturating_sub(1) / ROWS_PER_PAGE;
    let page = choices.page.min(last);
    let (from, to) = (page * ROWS_PER_PAGE, rows.len().min((page + 1) * ROWS_PER_PAGE));
    let pager = html! {
        @if rows.is_empty() { (nothing("Nothing matches. Try a shorter search.")) }
        @if last > 0 {
            nav.pager aria-label="Pages" {
                span { (from + 1) "–" (to) " of " (rows.len()) }
                @if page > 0 { a.button href=(address(choices, &choices.sort, page - 1)) { "Previous" } }
                @if page < last { a.button href=(address(choices, &choices.sort, page + 1)) { "Next" } }
            }
        }
    };
    (&rows[from..to], pager)
}

fn address(choices: &Choices, sort: &str, page: usize) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("?{}", query.extend_pairs([("q", &*choices.q), ("sort", sort), ("page", &page.to_string())]).finish())
}
