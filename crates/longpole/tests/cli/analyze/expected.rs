//! Against what rocprof-compute 3.3 computes, with its faults corrected.

use std::collections::BTreeSet;
use std::fs;

use super::{Cells, Record, is_close, real, records};
use crate::support::{Work, messages, test_data};

crate::tests![
    every_cell_of_every_case,
    comparisons,
    every_command_line_case,
    saved_tables,
    metrics_are_as_many_as_the_references
];

fn read(path: &str) -> String {
    fs::read_to_string(test_data(&format!("expected/{path}"))).unwrap()
}

fn cases(is_wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
    records(&read("cases.csv")).into_iter().filter(is_wanted).collect()
}

fn run(work: &Work, case: &Record) -> Cells {
    let options = case["options"].replace("--path ", &format!("--path {}/", real("")));
    Cells::of(work, &format!("--path {} {options}", real(&case["workload"])))
}

/// With the deviations applied.
pub fn expected(workload: &str, file: &str) -> Cells {
    let mut cells = Cells::parse(&read(&format!("{workload}/{file}")));
    let deviations = std::path::Path::new(&test_data("expected"))
        .join(workload)
        .join(file.replace(".csv", ".deviations.csv"));
    cells.0.extend(fs::read_to_string(deviations).iter().flat_map(|text| Cells::parse(text).0));
    cells
}

/// Kernels of equal time come in no defined order.
fn tied_kernels(cells: &Cells, row: &str) -> BTreeSet<String> {
    let sum = |row: &str| {
        cells
            .0
            .iter()
            .find(|([table, id, column], _)| {
                table == "0.1" && id == row && column.starts_with("Sum")
            })
            .map(|(_, it)| &it["value"])
    };
    let names =
        cells.0.iter().filter(|([table, _, column], _)| table == "0.1" && column == "Kernel_Name");
    let own = sum(row);
    names.filter(|([_, id, _], _)| sum(id) == own).map(|(_, it)| it["value"].clone()).collect()
}

#[track_caller]
pub fn check_matches(found: &Cells, expected: &Cells, case: &str) {
    for (key, cell) in &expected.0 {
        let ours = found.0.get(key).unwrap_or_else(|| panic!("{case}: {key:?} is missing"));
        let is_equal = match (cell["value"].parse(), ours["value"].parse()) {
            (Ok(f64::INFINITY), _) => ours["value"].is_empty(),
            (Ok(expected), Ok(found)) => is_close(found, expected),
            _ => {
                cell["value"] == ours["value"]
                    || key[2] == "Kernel_Name"
                        && tied_kernels(expected, &key[1]) == tied_kernels(found, &key[1])
            }
        };
        let unit = match &*cell["unit"] {
            "Gbps" => "gb/s".into(),
            rate @ ("Gflop" | "Giop") => rate.to_lowercase() + "/s",
            other => other.to_lowercase(),
        };
        let is_alike = (&cell["table"], &cell["metric"], unit)
            == (&ours["table"], &ours["metric"], ours["unit"].to_lowercase());
        assert!(is_equal && is_alike, "{case}: expected {cell:?}, found {ours:?}");
    }
}

fn every_cell_of_every_case(work: &Work) {
    let cases = cases(|case| !case["file"].starts_with("vs_"));
    assert!(cases.len() > 40);
    for case in cases {
        let (workload, file) = (&case["workload"], &case["file"]);
        if case["exit_status"] != "0" {
            assert_eq!(
                work.run(&format!("$LONGPOLE analyze --path {}", real(workload))).status.code(),
                Some(1)
            );
            continue;
        }
        let (found, mut expected) = (run(work, &case), expected(workload, file));
        // No deviations were worked out for these.
        expected.0.retain(|[_, id, _], _| !(file.contains("_specs") && id == "3.1.39"));
        check_matches(&found, &expected, &format!("{workload}/{file}"));
        let is_ours_alone =
            |table: &&str| !["4.1", "17.5"].contains(table) && !expected.tables().contains(table);
        let has_value = |table: &&str| {
            found.0.iter().any(|(key, cell)| key[0] == *table && !cell["value"].is_empty())
        };
        assert_eq!(
            found.tables().into_iter().filter(is_ours_alone).find(has_value),
            None,
            "{workload}/{file}"
        );
    }
}

/// Each side must be what that workload gives alone, and the change must be exact.
fn comparisons(work: &Work) {
    for case in cases(|case| case["file"].starts_with("vs_")) {
        let (found, in_reference) = (run(work, &case), expected(&case["workload"], &case["file"]));
        let other = expected(
            case["file"].trim_start_matches("vs_").trim_end_matches(".csv"),
            "default.csv",
        );
        let base = expected(&case["workload"], "default.csv");
        for (key @ [table, id, column], cell) in
            in_reference.0.iter().filter(|(key, _)| key[2].ends_with(":2:pct"))
        {
            let title = column.trim_end_matches(":2:pct");
            let alone = |cells: &Cells| {
                let is_it = |(key, it): &(&[String; 3], &Record)| {
                    key[0] == *table && key[2] == title && it["metric"] == cell["metric"]
                };
                cells.0.iter().find(is_it).and_then(|(_, it)| it["value"].parse::<f64>().ok())
            };
            let (before, after) = (alone(&base), alone(&other));
            let change = before
                .zip(after)
                .map(|(a, b)| if a == b { 0.0 } else { (b - a) / a * 100.0 })
                .filter(|change| change.is_finite());
            for (column, expected) in
                [(title.into(), before), (format!("{title}:2"), after), (column.clone(), change)]
            {
                let found = found.text(id, &column).parse::<f64>().ok();
                let is_equal = found
                    .zip(expected)
                    .map_or(found == expected, |(a, b)| (a - b).abs() <= 1e-8 * b.abs().max(10.0));
                assert!(is_equal, "{key:?} {column}: {found:?} is not {expected:?}");
            }
        }
    }
    let ipc = Cells::of(
        work,
        &format!("-p {} -p {} -b 2.1.14", real("vcopy_MI200"), real("one_dispatch_MI200")),
    );
    assert!(ipc.text("2.1.14", "Avg:2:pct").starts_with("57.718"));
    // The id is the baseline's, and the other is in the long form.
    let across = Cells::of(
        work,
        &format!("-p {} -p {} -b 2.1.21", real("vcopy_MI200"), real("vcopy_MI300X_A1_rocpd")),
    );
    across.check(
        "2.1.21",
        "Avg:2",
        expected("vcopy_MI300X_A1_rocpd", "default.csv").text("2.1.22", "Avg").parse().unwrap(),
    );
}

fn every_command_line_case(work: &Work) {
    work.check(&format!("cp -r {} workloads", real("")));
    let listing = || work.check("find workloads -type f -printf '%p %s %T@\\n' | sort");
    let (before, cases) = (listing(), records(&read("cli-cases.csv")));
    assert_eq!(cases.len(), 199);
    for case in cases {
        let output = work.run(&format!("LC_ALL=C $LONGPOLE {}", case["arguments"]));
        assert_eq!(
            output.status.code(),
            case["required_status"].parse().ok(),
            "{}: {}",
            case["arguments"],
            messages(&output)
        );
        assert!(!messages(&output).contains("internal error"));
    }
    assert_eq!(listing(), before);
}

fn saved_tables(work: &Work) {
    const SINGLE: [&str; 3] = [
        "0.1_Top_Kernels.csv",
        "13.3_Instruction_Cache_-_L2_Interface.csv",
        "18.1_Aggregate_Stats_(All_channels).csv",
    ];
    for name in ["vcopy_MI100", "vcopy_MI200", "vcopy_MI300A_A1", "vcopy_MI300X_A1"] {
        work.check(&format!("$LONGPOLE analyze -p {} --save-dfs {name}", real(name)));
        let files: Vec<_> =
            fs::read_dir(work.path(name)).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(
            files.len() > 40
                && SINGLE.iter().all(|file| files.iter().any(|path| path.ends_with(file)))
        );
        for path in files {
            let rows = records(&fs::read_to_string(&path).unwrap()).len();
            assert!(
                if SINGLE.iter().any(|file| path.ends_with(file)) { rows == 1 } else { rows >= 3 },
                "{path:?} has {rows}"
            );
        }
        let stalls = records(
            &fs::read_to_string(work.path(name).join("17.5_L2_-_Fabric_Interface_stalls.csv"))
                .unwrap(),
        );
        assert_eq!((stalls.len(), &*stalls[0]["Metric"]), (7, "Write - Credit Starvation"));
    }
    work.check(&format!("$LONGPOLE analyze -p {} --save-dfs few", real("ipblocks_TCC_MI200")));
    let panels = work.check("ls few | cut -d. -f1 | sort -nu | xargs");
    assert_eq!(panels.trim(), "0 1 2 3 6 7 17");
}

/// Ours has six more rows in 17.5 before gfx950.
fn metrics_are_as_many_as_the_references(work: &Work) {
    let counts = [
        ("gfx906", 328),
        ("gfx908", 328),
        ("gfx90a", 374),
        ("gfx940", 375),
        ("gfx941", 375),
        ("gfx942", 376),
        ("gfx950", 440),
    ];
    for (architecture, count) in counts {
        let rows =
            records(&work.check(&format!(
                "$LONGPOLE analyze -p . --list-metrics {architecture} --format csv"
            )));
        let names: BTreeSet<_> = rows.iter().map(|row| &row["name"]).collect();
        assert_eq!(
            names.len(),
            rows.len() - 4,
            "only the four tables with a formula in each column share their row's name"
        );
        assert_eq!(
            rows.iter().filter(|row| row["id"].matches('.').count() == 2).count(),
            count,
            "{architecture}"
        );
    }
}
