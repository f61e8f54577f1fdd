//! An application's versions.

use axum::extract::Path;
use axum::response::Response;
use bourse_control::{AppVersion, VersionState};
use maud::{Markup, html};

use super::app;
use super::layout::Page;
use super::parts::nothing;

pub async fn show(page: Page, Path(name): Path<String>) -> Response {
    let content = async {
        let (_, status) = page.view.app(&name)?;
        let versions = page.console.watcher.versions(&name).await?;
        Ok(html! {
            (app::title(status, "/versions"))
            section.card data-slow {
                div.scroll { table.versions {
                    thead { tr { th { "Version" } th { "State" } th.wide { "Applied" } th { "Changes" } } }
                    tbody { @for version in &versions { (row(&page, version)) } }
                } }
                (nothing(&format!("To go back to one, run `bourse rollback {} --to VERSION`.", status.name)))
            }
        })
    };
    page.render(&name, content.await)
}

fn row(page: &Page, version: &AppVersion) -> Markup {
    let tone = match version.state {
        VersionState::Live => "good",
        VersionState::OnTrial => "busy",
        VersionState::RolledBack => "warn",
        _ => "plain",
    };
    html! {
        tr {
            td { code { (version.id) } }
            td { span.state.(tone) { (version.state) } }
            td.wide { (page.age(version.at)) " by " (version.author) }
            td.changes {
                @if version.differences.is_empty() { p.quiet { "–" } }
                @for difference in &version.differences { p { (difference) } }
                @if let Some(why) = &version.rolled_back {
                    p.alarming { (why) }
                    @if !why.last_lines.is_empty() { pre.log { (why.last_lines.join("\n")) } }
                }
            }
        }
    }
}
