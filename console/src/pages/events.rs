//! Who changed what, and what happened.

use axum::response::Response;
use bourse_control::Event;
use bourse_protocol::AppName;
use maud::{Markup, html};

use super::layout::Page;
use super::listing::{is_wanted, paged, search_box};
use super::parts::{address_of, nothing, sentence, tone};

pub async fn show(page: Page) -> Response {
    let all = page.console.watcher.events();
    let events: Vec<_> = all.iter().filter(|event| is_wanted(&page.choices, [&*event.text])).cloned().collect();
    let (shown, pager) = paged(&page.choices, &events);
    let content = html! {
        div.title { h1 { "Events" } (search_box(&page.choices, "Search events")) }
        section.card {
            @if all.is_empty() || !shown.is_empty() { (feed(&page, shown)) }
            @if !all.is_empty() { (pager) }
        }
    };
    page.render("Events", Ok(content))
}

pub fn feed(page: &Page, events: &[Event]) -> Markup {
    let is_live = |app: &&AppName| page.view.survey.catalogue.apps.contains_key(*app);
    html! {
        @if events.is_empty() { (nothing("Nothing yet. Changes, shortages and members' comings and goings appear here.")) }
        ol.feed {
            @for event in events {
                @let tone = if event.author.is_some() { "busy" } else { tone(event.severity) };
                li {
                    a.marked.(tone) href=[address_of(event.app.as_ref().filter(is_live), event.node)] {
                        (event.text)
                        @if let Some(detail) = &event.detail { span.quiet { ": " (sentence(detail)) } }
                        @if event.times > 1 { " " span.tag { (event.times) " times" } }
                    }
                    (page.age(event.at))
                }
            }
        }
    }
}
