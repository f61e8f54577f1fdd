//! `simulate` and `forecast`, which need no cluster.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

/// Runs `bourse` in `folder`. It gives standard output or, as the error, standard error.
fn bourse(folder: &Path, arguments: &str) -> Result<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_bourse")).current_dir(folder).args(arguments.split(' ')).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn a_seed_repeats_the_market_exactly_and_its_input_is_never_overwritten() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |arguments| bourse(folder.path(), arguments);
    let read = |name| std::fs::read_to_string(folder.path().join(name));
    let nodes = ["a", "b", "c"].map(|name| json!({"name": name, "cpu": 2, "memory_mib": 2048}));
    let apps = ["x", "y"].map(|name| json!({"name": name, "cpu_ms_per_request": 10, "memory_mib": 512, "start_s": 2}));
    let scenario = json!({"step_s": 30, "nodes": nodes, "apps": apps, "demand": [[100, 100], [350, 100]]}).to_string();
    std::fs::write(folder.path().join("s.json"), &scenario)?;

    let first = run("simulate s.json --seed 7 --json --plans first")?;
    assert_eq!(first, run("simulate s.json --seed 7 --json --plans second")?);
    assert_eq!(read("first")?, read("second")?);
    assert_eq!(read("first")?.lines().count(), 2);
    let result: Value = serde_json::from_str(&first)?;
    assert!(result["lost_value"].as_f64() < Some(0.2) && result["messages_per_node_per_s"].as_f64() > Some(0.0));

    assert!(run("simulate s.json --report ./s.json").is_err_and(|error| error.to_string().contains("is an input")));
    assert_eq!(read("s.json")?, scenario);
    Ok(())
}

#[test]
fn a_manifest_and_a_trace_give_the_servers_needed_and_a_forecast() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let manifest = "[app.shop]\nhosts = ['shop.test']\nmemory = '1GiB'\nprocess = { command = ['true'] }\n";
    std::fs::write(folder.path().join("apps.toml"), manifest)?;
    std::fs::write(folder.path().join("load.csv"), "seconds,shop\n0,250\n60,250\n120,250\n")?;

    let sizing = "simulate apps.toml --trace load.csv --cpu 2 --cpu-ms shop=20 --json --report report.html";
    let result: Value = serde_json::from_str(&bourse(folder.path(), sizing)?)?;
    assert_eq!(result["servers_needed"], 3);
    assert!(std::fs::read_to_string(folder.path().join("report.html"))?.contains("99.9% of the value: 3."));
    assert_eq!(bourse(folder.path(), "forecast load.csv")?, "seconds,shop\n0,0\n60,250\n120,250\n");
    Ok(())
}

#[test]
fn files_read_the_same_in_utf_16_and_other_encodings_are_refused_by_name() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let files = [
        ("apps.toml", "# Café\r\n[app.shop]\r\nhosts = 'shop'\r\nmemory = '0.5GB'\r\nprocess.command = 'true'\r\n"),
        ("load.csv", "Café\r\nSeconds\tShop\r\n0\t2,5\r\n5\t900\r\n"),
    ];
    let saved_as = |encode: fn(&str) -> Vec<u8>| {
        files.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join(name), encode(text)))?;
        bourse(folder.path(), "simulate apps.toml --trace load.csv --nodes 1 --policy static --json")
    };
    let clean = saved_as(|text| text.into())?;
    assert_eq!(saved_as(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect())?, clean);
    assert_eq!(saved_as(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect())?, clean);
    let forecast: Value = serde_json::from_str(&bourse(folder.path(), "forecast load.csv --json")?)?;
    assert_eq!(forecast["series"][0]["forecasts"], json!([0.0, 2.5]));

    let latin_1 = saved_as(|text| text.chars().map(|c| c as u8).collect());
    assert!(latin_1.is_err_and(|error| error.to_string().contains("apps.toml: it is not UTF-8")));
    Ok(())
}

#[test]
fn a_trace_of_jobs_is_played_beside_round_robin() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("jobs.csv"), "arrival_s,duration_s,cpu,memory_mib\n0,60,8,1\n0,60,8,1\n0,1,9,1")?;
    let text = bourse(folder.path(), "simulate --jobs jobs.csv --nodes 1 --cpu 8")?;
    assert!(text.starts_with("2 jobs ran on 1 server, and 1 fit none.") && text.contains("30.0 s"), "{text}");
    Ok(())
}

#[test]
fn the_market_admits_more_machines_than_most_free_memory_first() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let rows = (0..40).map(|row| format!("{},{},{},500,10,10\n", row / 2 * 300, row % 2, 100 + row % 7 * 10));
    let text = format!("seconds,vm,cpu,memory,disk_io,network\n{}", rows.collect::<String>());
    std::fs::write(folder.path().join("usage.csv"), text)?;
    let json: Value =
        serde_json::from_str(&bourse(folder.path(), "simulate --machines 100 usage.csv --nodes 9 --json")?)?;
    let admitted = |placer: &str| json[placer]["admitted"].as_f64().unwrap_or_default();
    assert!(admitted("market") > 1.15 * admitted("most_free_memory") && admitted("most_free_memory") > 0.0, "{json}");
    Ok(())
}
