//! Jobs, their schedules, and what one wrote.

use axum::extract::Path;
use axum::response::Response;
use bourse_control::{JobState, JobStatus, JobTail, ScheduleStatus, words};
use maud::{Markup, html};

use super::layout::Page;
use super::listing::{Column, is_wanted, plain_table, search_box, table};
use super::parts::{card, node_link, nothing, sentence};

const JOBS: &[Column<JobStatus>] = &[
    Column::new("Submitted", "", |a, b| b.submitted.cmp(&a.submitted), |job| link(job, &words::time(job.submitted))),
    Column::new("Job", "", |a, b| a.title().cmp(&b.title()), |job| html! { (job.title()) }),
    Column::new("State", "", |a, b| a.standing().cmp(&b.standing()), state),
    Column::new("Node", "wide", |a, b| a.node.cmp(&b.node), |job| node_link(job.node_id, &job.node)),
    Column::new("Size", "wide quiet", |a, b| b.memory_mib.cmp(&a.memory_mib), |job| html! { (size(job)) }),
];

const SCHEDULES: &[Column<ScheduleStatus>] = &[
    Column::new("Name", "", |a, b| a.name.cmp(&b.name), |it| html! { (it.name) }),
    Column::new(
        "Schedule",
        "wide",
        |a, b| a.schedule.cmp(&b.schedule),
        |it| html! { code { (it.schedule) } " " (it.time_zone) },
    ),
    Column::new("Home", "wide", |a, b| a.home.cmp(&b.home), |it| html! { (it.home.as_deref().unwrap_or_default()) }),
    Column::new("Next run", "", |a, b| a.next.cmp(&b.next), next_run),
    Column::new(
        "Latest run",
        "",
        |a, b| a.name.cmp(&b.name),
        |it| html! { @if let Some(run) = &it.latest { a href=(address(run)) { (state(run)) } } },
    ),
];

pub async fn show(page: Page) -> Response {
    let status = &page.view.status;
    let wanted =
        |job: &&JobStatus| is_wanted(&page.choices, [&*job.title(), &job.id.to_string(), &job.node, &job.standing()]);
    let (running, queued) = status.job_counts();
    let content = html! {
        div.title { h1 { "Jobs" } (search_box(&page.choices, "Search jobs")) }
        section.card {
            @if status.jobs.is_empty() { (sentence("No job has run yet. Start one with `bourse run -- COMMAND`.")) }
            @else {
                h2 { (running) " running, " (queued) " queued" small { "the latest from each node" } }
                (table(&page.choices, JOBS, status.jobs.iter().rev().filter(wanted).collect()))
            }
        }
        (card("Schedules", html! {
            @if status.schedules.is_empty() { (nothing("A manifest's `[job.NAME]` runs on a schedule.")) }
            @else { (plain_table(SCHEDULES, status.schedules.iter())) }
        }))
    };
    page.render("Jobs", Ok(content))
}

pub async fn show_one(page: Page, Path(id): Path<String>) -> Response {
    let content = page.console.watcher.job(&id).await.map(|JobTail { job, stdout, stderr }| {
        html! {
            div.title { h1 { "Job " (job.id) } (state(&job)) }
            section.card {
                p { code { (job.title()) } }
                p {
                    "Submitted " (page.age(job.submitted)) " for " (size(&job)) ", to " (node_link(job.node_id, &job.node)) "."
                    @if let Some(time) = job.run_time(page.view.status.at) { " Run time: " (time) "." }
                }
                @if page.may_change() && job.outcome.is_none() {
                    form.order method="post" action={ (address(&job)) "/cancel" } { button { "Cancel it" } }
                }
            }
            @for (name, text) in [("Standard output", stdout), ("Standard error", stderr)] {
                @if !text.is_empty() { (card(name, html! { pre.log tabindex="0" { span { (text) } } })) }
            }
            div data-slow { (nothing(&format!("`bourse job logs {}` prints all that it wrote.", job.id))) }
        }
    });
    page.render("Job", content.map_err(Into::into))
}

pub async fn cancel(page: Page, Path(id): Path<String>) -> Response {
    page.then_go(page.console.watcher.cancel_job(&id).await.map(|job| address(&job)).map_err(Into::into))
}

fn address(job: &JobStatus) -> String {
    format!("/jobs/{}", job.id)
}

fn link(job: &JobStatus, text: &str) -> Markup {
    html! { a href=(address(job)) { (text) } }
}

fn size(job: &JobStatus) -> String {
    format!("{} and {}", words::cores(job.cpu.0), job.memory_mib)
}

fn state(job: &JobStatus) -> Markup {
    let tone = match job.state {
        JobState::Queued | JobState::Cancelled => "plain",
        JobState::Running => "busy",
        JobState::Succeeded => "good",
        JobState::Unknown => "warn",
        JobState::Failed => "bad",
    };
    html! { span.state.(tone) { (job.standing()) } }
}

fn next_run(schedule: &ScheduleStatus) -> Markup {
    html! {
        @if let Some(why) = &schedule.waiting { span.state.warn { (sentence(why)) } }
        @else if let Some(next) = schedule.next { (words::time(next)) }
    }
}
