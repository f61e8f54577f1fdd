//! What an application's instances wrote last.

use axum::extract::Path;
use axum::response::Response;
use bourse_control::{LastLines, words};
use maud::html;

use super::app;
use super::layout::Page;
use super::parts::nothing;

const MAX_INSTANCES: usize = 20;

pub async fn show(page: Page, Path(name): Path<String>) -> Response {
    let content = async {
        let (_, status) = page.view.app(&name)?;
        let LastLines { mut lines, unheard } = page.console.watcher.logs(&name).await?;
        lines.sort_by(|a, b| (a.ended, &a.node, a.instance).cmp(&(b.ended, &b.node, b.instance)));
        let instances = lines.chunk_by(|a, b| a.instance == b.instance);
        Ok(html! {
            (app::title(status, "/logs"))
            @for lines in instances.take(MAX_INSTANCES) {
                section.card id={ "log-" (lines[0].instance) } {
                    h2 {
                        (lines[0].node) " " code { (words::instance(lines[0].instance)) }
                        @if lines[0].ended { " " span.tag { "ended" } }
                    }
                    pre.log tabindex="0" { span { @for line in lines { (line.text) "\n" } } }
                }
            }
            div data-slow {
                @if !unheard.is_empty() { (nothing(&format!("Lines may be missing: {} did not answer.", words::list(&unheard)))) }
                @else if lines.is_empty() { (nothing("No instance has written anything yet.")) }
                @else { (nothing(&format!("These are the last lines. `bourse logs {}` prints all that are kept.", status.name))) }
            }
        })
    };
    page.render(&name, content.await)
}
