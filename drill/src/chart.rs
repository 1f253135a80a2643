//! Draws a drill over time as SVG: queries, rows and answers, a line for each contender.

use std::time::Duration;

use crate::contenders::Kind;
use crate::figures::Run;
use crate::plan::APPS;
use crate::record::Moment;
use crate::table::{count, percent};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 660.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 28.0;
const STEPS_PER_SECOND: usize = 10;
const GREY: &str = "#57606a";

struct Panel {
    title: &'static str,
    top: f64,
    height: f64,
    unit: &'static str,
    values: fn(&Run) -> Vec<f64>,
}

const PANELS: [Panel; 3] = [
    Panel { title: "Database queries a second", top: 160.0, height: 210.0, unit: "", values: queries },
    Panel { title: "Database rows a second", top: 412.0, height: 90.0, unit: "", values: rows },
    Panel { title: "Requests answered", top: 544.0, height: 80.0, unit: "%", values: answered },
];

pub fn svg(runs: &[Run]) -> String {
    let plan = &runs[0].plan;
    let load = count(plan.pace.requests_per_second as usize);
    let about =
        format!("{APPS} apps, {load} requests a second, PostgreSQL and Redis. Each point sums the second before it.");
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="Helvetica, Arial, sans-serif" font-size="12">"#
        ),
        format!("<title>{}</title>", plan.drill.title()),
        r#"<rect width="100%" height="100%" rx="8" fill="white"/>"#.into(),
        text(24.0, 34.0, r#"font-size="20" font-weight="bold""#, plan.drill.title()),
        text(24.0, 54.0, &format!(r#"fill="{GREY}""#), &about),
    ];
    parts.extend(runs.iter().enumerate().flat_map(|(index, run)| legend(24.0 + 180.0 * index as f64, run)));
    parts.extend(PANELS.iter().flat_map(|panel| draw(panel, runs)));
    parts.extend(time_axis(&runs[0]));
    parts.join("\n") + "\n</svg>\n"
}

fn legend(x: f64, run: &Run) -> [String; 4] {
    let (contender, grey) = (run.plan.contender, format!(r#"fill="{GREY}""#));
    [
        format!(r#"<path d="M{x} 72h128" {}/>"#, stroke(contender)),
        text(x, 90.0, r#"font-weight="bold""#, contender.title()),
        text(x, 106.0, &grey, &format!("peak {} queries/s", count(run.peak_queries(run.whole())))),
        text(x, 121.0, &grey, &format!("{} answered", percent(run.answered_share()))),
    ]
}

fn draw(panel: &Panel, runs: &[Run]) -> Vec<String> {
    let Panel { title, top, height, unit, values } = *panel;
    let lines: Vec<_> = runs.iter().map(values).collect();
    let highest = lines.iter().flatten().copied().fold(1.0, f64::max);
    let tick = round_up(highest / (height / 40.0).floor());
    let ticks = (highest / tick).ceil() as usize;
    let y = |value: f64| top + height * (1.0 - value / (tick * ticks as f64));

    let mut parts = vec![text(24.0, top - 14.0, r#"font-size="13" font-weight="bold""#, title)];
    for (_, during) in runs[0].plan.drill.faults() {
        let (from, to) = (x(&runs[0], during.start), x(&runs[0], during.end));
        parts.push(format!(
            r##"<rect x="{from:.1}" y="{top}" width="{:.1}" height="{height}" fill="#fdf0ee"/>"##,
            to - from
        ));
    }
    for value in (0..=ticks).map(|index| tick * index as f64) {
        parts.push(format!(r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#d8dee4"/>"##, y(value)));
        let label = count(value as usize) + unit;
        parts.push(text(LEFT - 8.0, y(value) + 4.0, &format!(r#"text-anchor="end" fill="{GREY}""#), &label));
    }
    let onset = x(&runs[0], runs[0].plan.drill.onset());
    parts.push(format!(r#"<path d="M{onset:.1} {top}v{height}" stroke="{GREY}" stroke-dasharray="3 3"/>"#));
    for (run, line) in runs.iter().zip(lines) {
        let at = |step: usize| x(run, Duration::from_secs(step as u64) / STEPS_PER_SECOND as u32);
        let points: Vec<_> =
            line.iter().enumerate().map(|(step, &value)| format!("{:.1},{:.1}", at(step), y(value))).collect();
        parts.push(format!(r#"<polyline points="{}" {}/>"#, points.join(" "), stroke(run.plan.contender)));
    }
    parts
}

fn time_axis(run: &Run) -> Vec<String> {
    let (drill, centred) = (run.plan.drill, format!(r#"text-anchor="middle" fill="{GREY}""#));
    let seconds = (0..=drill.length().as_secs()).step_by(if drill.length().as_secs() > 12 { 2 } else { 1 });
    let ticks = seconds.map(|at| text(x(run, Duration::from_secs(at)), HEIGHT - 16.0, &centred, &format!("{at} s")));
    let faults = drill.faults().into_iter().filter(|(_, during)| !during.is_empty()).map(|(fault, during)| {
        let style = r##"text-anchor="middle" fill="#a40e26""##;
        text(x(run, (during.start + during.end) / 2), PANELS[0].top + 15.0, style, fault.title())
    });
    ticks.chain(faults).collect()
}

fn queries(run: &Run) -> Vec<f64> {
    last_second(run, run.queries(run.whole()).map(|query| (query.sent, 1)))
}

fn rows(run: &Run) -> Vec<f64> {
    last_second(run, run.queries(run.whole()).map(|query| (query.sent, query.rows.unwrap_or(0))))
}

fn answered(run: &Run) -> Vec<f64> {
    let all = last_second(run, run.all_reads().map(|read| (read.due, 1)));
    let failed = last_second(run, run.all_reads().map(|read| (read.due, read.failed().into())));
    all.iter().zip(failed).map(|(all, failed)| 100.0 - 100.0 * failed / all.max(1.0)).collect()
}

/// At each step, the sum of the weights in the second before it.
fn last_second(run: &Run, events: impl Iterator<Item = (Moment, usize)>) -> Vec<f64> {
    let mut sums = vec![0.0; run.plan.drill.length().as_secs() as usize * STEPS_PER_SECOND + 1];
    for (moment, weight) in events {
        let step = ((moment - run.start).as_secs_f64() * STEPS_PER_SECOND as f64) as usize;
        sums.iter_mut().skip(step + 1).take(STEPS_PER_SECOND).for_each(|sum| *sum += weight as f64);
    }
    sums
}

fn x(run: &Run, time: Duration) -> f64 {
    LEFT + (RIGHT - LEFT) * time.div_duration_f64(run.plan.drill.length())
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|&round| round >= value).unwrap_or(10.0 * power)
}

/// The Okabe-Ito colours, which colour-blind readers can tell apart.
fn stroke(contender: Kind) -> String {
    let colour = ["#d55e00", "#e69f00", "#cc79a7", "#56b4e9", "#0072b2"][contender as usize];
    let width = if contender == Kind::Levee { 3.2 } else { 1.8 };
    format!(r#"fill="none" stroke="{colour}" stroke-width="{width}" stroke-linejoin="round""#)
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{words}</text>"#)
}
