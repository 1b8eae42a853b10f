//! `--config-dir`.

use std::fs;

use super::{COUNTERS, Cells, check_warned, text, write_workload};
use crate::support::Work;
use crate::usage::check_refused;

crate::tests![a_panel_in_yaml, mistakes_in_yaml, a_panel_in_our_notation];

const PANEL: &str = "\
Panel Config:
  id: 3000
  title: Mine
  data source:
  - metric_table:
      id: 3001
      title: Scalar work
      header: {metric: Metric, avg: Avg, max: Max, kind: Kind, unit: Unit, tips: Tips}
      metric:
        Scalar:
          avg: AVG(SQ_INSTS_SALU / $denom)
          max: MAX((SQ_INSTS_SALU / (End_Timestamp - Start_Timestamp)
            / $cu_per_gpu) if (TCC_HIT[0] != 10) else None)
          kind: Whole waves
          unit: (Instr + $normUnit)
          tips: What it is.
  - metric_table:
      id: 3002
      title: Hits
      header: {metric: Channel, expr: Expression}
      cli_style: simple_box
      metric:
        ::_1:
          expr: TO_INT(TCC_HIT[::_1])
        placeholder_range:
          ::_1: $total_l2_chan
";

fn write_panel(work: &Work, path: &str, contents: &str) {
    write_workload(work, "w", COUNTERS);
    fs::create_dir_all(work.path(path).parent().unwrap()).unwrap();
    fs::write(work.path(path), contents).unwrap();
}

fn a_panel_in_yaml(work: &Work) {
    write_panel(work, "flat/mine.yaml", PANEL);
    write_panel(work, "each/gfx90a/mine.yaml", PANEL);
    write_panel(work, "each/gfx942/other.yaml", "not: [read");
    for folder in ["flat", "each"] {
        let cells = Cells::of(work, &format!("-p w --config-dir {folder} -n per_wave"));
        assert_eq!(cells.tables(), ["0.1", "0.2", "30.1", "30.2"]);
        for (id, column, value) in
            [("30.1.0", "Avg", 65.0 / 3.0), ("30.1.0", "Max", 4.0 / 300.0), ("30.2.1", "Q3", 30.0)]
        {
            cells.check(id, column, value);
        }
    }
    assert!(
        text(work, "-p w --config-dir flat -b scalar")
            .ends_with("30.1.0 Scalar 2333.33 0.01 Whole waves Instr per kernel")
    );
    assert!(text(work, "-p w --config-dir flat --explain 30.1.0").contains("What it is."));
    check_refused(work, "analyze -p w --config-dir w", &["no panels for gfx90a"]);
}

fn mistakes_in_yaml(work: &Work) {
    for (right, wrong, line, cause) in [
        ("$denom", "$dneom", 11, "no term, metric or spec called dneom"),
        ("AVG(", "AVERAGE(", 11, "no function called AVERAGE"),
        ("$denom)", "$denom", 11, "where ')' belongs"),
        ("avg: AVG", "agv: AVG", 11, "no 'agv'"),
        ("id: 3001", "id: first", 6, "whole number"),
        ("title: Mine", "title: Mine: all", 3, "not YAML"),
    ] {
        write_panel(work, "c/mine.yaml", &PANEL.replacen(right, wrong, 1));
        check_refused(
            work,
            "analyze -p w --config-dir c",
            &[&format!("c/mine.yaml, line {line}"), cause],
        );
    }
    write_panel(work, "c/mine.yaml", &PANEL.replacen("SALU", "SLAU", 1));
    check_warned(
        work,
        "-p w --config-dir c",
        &["c/mine.yaml, line 11", "SQ_INSTS_SLAU is an unknown name"],
    );
}

fn a_panel_in_our_notation(work: &Work) {
    const PANEL: &str = "term twice = 2 * half\nterm half = l2_bandwidth / 2\npanel 30 mine: Mine\ntable 1 own: Own\n\
        metric same: Same [GB/s] = twice\n    gfx950: = 0\nbound mine: mine = twice > 100\n    figures twice\n    > Rest.\n";
    write_panel(work, "c/mine.metrics", PANEL);
    Cells::of(work, "-p w --config-dir c").check("30.1.0", "Max", 256.0);
    assert!(text(work, "-p w --config-dir c").contains("Why: twice 224 Try: Rest."));
    write_panel(work, "c/mine.metrics", &PANEL.replace("l2_bandwidth", "same"));
    check_refused(
        work,
        "analyze -p w --config-dir c",
        &["c/mine.metrics, line 5", "cycle: twice -> half -> same -> twice"],
    );
    for (right, wrong, cause) in [
        ("term half", "term twice", "already defined in c/mine.metrics, line 1"),
        ("twice > 100", "0 < twice < 5", "do not chain"),
        ("= twice\n", "= TCC_HIT[channel]\n", "holds channels"),
    ] {
        write_panel(work, "c/mine.metrics", &PANEL.replacen(right, wrong, 1));
        check_refused(work, "analyze -p w --config-dir c", &["c/mine.metrics, line", cause]);
    }
    // The built-in bandwidth is made of a term of the same name.
    write_panel(
        work,
        "c/mine.metrics",
        &PANEL.replace("bound mine", "metric l2_line = 1\nbound mine"),
    );
    let cells = Cells::of(work, "-p w --config-dir c");
    cells.check("30.1.0", "Max", 256.0);
    cells.check("30.1.1", "Max", 1.0);
    write_panel(work, "c/mine.metrics", "term l2_line = 64\n");
    Cells::of(work, "-p w --config-dir c").check("17.3.0", "Max", 128.0);
}
