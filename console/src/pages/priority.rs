//! Changing a priority, with a preview of who would lose.

use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use bourse_control::{AppStatus, parse_priority, preview_priority, words};
use bourse_protocol::App;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Page;
use super::parts::{nothing, sentence};
use crate::access::Role;

const MAX_SHIFTS: usize = 6;

#[derive(Deserialize)]
pub struct Submitted {
    /// Without one, it goes back to the manifest's.
    priority: Option<String>,
}

pub async fn set(page: Page, Path(name): Path<String>, Form(submitted): Form<Submitted>) -> Response {
    let set = async {
        let priority = submitted.priority.as_deref().map(parse_priority).transpose()?;
        page.console.watcher.set_priority(&name, priority).await?;
        Ok(format!("/apps/{}", page.view.app(&name)?.0.name))
    };
    page.then_go(set.await)
}

pub fn form(page: &Page, app: &App, status: &AppStatus) -> Markup {
    let action = format!("/apps/{}/priority", app.name);
    let may_change = page.may_change();
    html! {
        form.priority method="post" action=(action) data-live {
            output #priority { (words::number(status.priority.0)) }
            span aria-hidden="true" { "→" }
            input name="priority" value=(page.choices.priority) inputmode="decimal" autocomplete="off" required
                aria-label="New priority" placeholder="New priority";
            @if may_change { button.primary { "Set" } }
            @else { button formmethod="get" formaction={ "/apps/" (app.name) } { "Preview" } }
        }
        div #preview { (preview(page, app)) }
        @if may_change && status.priority_overridden {
            form.note method="post" action=(action) {
                "Its manifest has " (words::worth(app.spec.worth)) ". " button.link { "Go back to that" }
            }
        } @else if page.role == Role::Viewer {
            (nothing("This login is read-only. To change a priority, log in with the administrator's password."))
        } @else if !may_change {
            (nothing("This console has no key. Make one with `bourse key add NAME --operations-only`."))
        }
    }
}

fn preview(page: &Page, app: &App) -> Markup {
    let typed = page.choices.priority.trim();
    let shifts = parse_priority(typed).map(|priority| preview_priority(&page.view, app, priority));
    html! {
        @match shifts {
            _ if typed.is_empty() => p.note { "Under a shortage the higher priority wins. Type one to see who would lose." },
            Err(error) => p.alarming { (sentence(&error.to_string())) },
            Ok(shifts) if shifts.is_empty() => p { "At today's demand, nobody would gain or lose." },
            Ok(shifts) => {
                p { "At today's demand, roughly:" }
                ul.points {
                    @for shift in shifts.iter().take(MAX_SHIFTS) { li.alarming[shift.fraction < 0.0] { (shift) } }
                    @if shifts.len() > MAX_SHIFTS { li { "and " (shifts.len() - MAX_SHIFTS) " more" } }
                }
            },
        }
    }
}
