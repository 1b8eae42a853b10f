//! `profile --plan`, with no GPU.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{Config, TestRunner};
use serde_json::Value;

use crate::analyze::records;
use crate::support::{Work, messages, tool};

crate::tests![
    are_no_longer_than_rocprof_computes,
    hold_what_is_needed_in_the_fewest_passes,
    cupti_knows_every_counter_of_nvidias_catalog,
    the_list_of_metrics_follows_the_choice,
    mistakes_are_named,
];

/// Those of rocprof-compute 3.3.
pub const SLOTS: [(&str, usize); 10] = [
    ("SQ", 8),
    ("TA", 2),
    ("TD", 2),
    ("TCP", 4),
    ("TCC", 4),
    ("CPC", 2),
    ("CPF", 2),
    ("SPI", 6),
    ("GRBM", 2),
    ("GDS", 4),
];

/// Each level counter that ROCm has, with what its metric is divided by.
const LEVELS: [(&str, &str); 6] = [
    ("SQ_LEVEL_WAVES", ""),
    ("SQ_IFETCH_LEVEL", "SQ_IFETCH"),
    ("SQ_INST_LEVEL_LDS", "SQ_INSTS_LDS"),
    ("SQ_INST_LEVEL_SMEM", "SQ_INSTS_SMEM"),
    ("SQ_INST_LEVEL_VMEM", "SQ_INSTS_VMEM"),
    ("SQC_DCACHE_INFLIGHT_LEVEL", "SQC_DCACHE_REQ"),
];

pub fn block_of(counter: &str) -> &str {
    counter.split('_').next().unwrap().trim_end_matches(|c| counter.starts_with("SQ") && c == 'C')
}

fn passes(work: &Work, arguments: &str) -> Vec<Vec<String>> {
    let plan = work.check(&format!("$LONGPOLE profile --plan --format json {arguments}"));
    serde_json::from_value(serde_json::from_str::<Value>(&plan).unwrap()["passes"].take()).unwrap()
}

fn are_no_longer_than_rocprof_computes(work: &Work) {
    // For everything, -b 2 and -b 10: the reference's passes, and the fewest that its counters allow.
    for (architecture, theirs, fewest) in [
        ("gfx908", [12, 3, 4], [10, 3, 4]),
        ("gfx90a", [12, 6, 4], [12, 6, 4]),
        ("gfx942", [12, 6, 4], [12, 6, 4]),
        ("gfx950", [20, 6, 5], [15, 6, 5]),
    ] {
        let ours = ["", "-b 2", "-b 10"]
            .map(|blocks| passes(work, &format!("--arch {architecture} {blocks}")).len());
        assert!(ours == fewest && ours.iter().zip(theirs).all(|(&a, b)| a <= b), "{ours:?}");
    }
}

/// A counter's channels and its sum are one counter to the hardware.
fn bare(counter: &str) -> String {
    counter.trim_end_matches("[*]").trim_end_matches("_sum").into()
}

/// By each metric's id: its name, and the counters that `analyze` reads for it.
fn dependencies(work: &Work, architecture: &str) -> BTreeMap<String, (String, BTreeSet<String>)> {
    work.check(&format!(
        "mkdir -p empty && echo -e 'total_l2_chan,gpu_arch\\n1,{architecture}' > empty/sysinfo.csv && \
         echo -e 'Dispatch_ID,Kernel_Name,TCC_HIT[0],Start_Timestamp,End_Timestamp\\n0,k,1,0,1' > empty/pmc_perf.csv"
    ));
    let rows = records(&work.check("$LONGPOLE analyze -p empty --dependency --format csv"));
    let of_row = |row: &BTreeMap<String, String>| {
        let counters = row["counters"].split_whitespace();
        let mut counters: BTreeSet<_> =
            counters.map(|it| bare(&it.replace("_ACCUM", ""))).collect();
        // No ROCm has it.
        if counters.contains("SQC_ICACHE_INFLIGHT_LEVEL") {
            counters.clear();
        }
        (row["id"].clone(), (row["name"].clone(), counters))
    };
    rows.iter().map(of_row).collect()
}

fn check_plan(passes: &[Vec<String>], mut needed: BTreeSet<String>) {
    let levels: Vec<_> = LEVELS.iter().filter(|(level, _)| needed.contains(*level)).collect();
    needed.extend(["SQ_WAVES", "GRBM_GUI_ACTIVE"].map(String::from));
    needed.extend(levels.iter().map(|(level, _)| format!("{level}_ACCUM")));
    let mut planned: Vec<_> = passes.iter().flatten().map(|name| bare(name)).collect();
    planned.sort();
    assert_eq!(planned, Vec::from_iter(needed.iter().cloned()));

    let mut fewest = levels.len();
    for (block, slots) in SLOTS {
        let count = |names: &[String]| names.iter().filter(|name| block_of(name) == block).count();
        assert!(passes.iter().all(|pass| count(pass) <= slots), "{block} in {passes:?}");
        fewest = fewest.max(count(&planned).div_ceil(slots));
    }
    assert_eq!(passes.len(), fewest);
    for pass in passes {
        let has = |name: &str| pass.iter().any(|taken| taken == name);
        let own: Vec<_> = levels.iter().filter(|(level, _)| has(level)).collect();
        assert!(own.len() <= 1, "{pass:?}");
        for (level, divisor) in own {
            assert!(has(&format!("{level}_ACCUM")) && (divisor.is_empty() || has(divisor)));
        }
    }
}

fn hold_what_is_needed_in_the_fewest_passes(work: &Work) {
    for architecture in ["gfx906", "gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950"] {
        let metrics = dependencies(work, architecture);
        let starts = |id: &String| {
            let ends = id.match_indices('.').map(|(end, _)| end).chain([id.len()]);
            Vec::from_iter(ends.map(|end| id[..end].to_string()))
        };
        let ids = BTreeSet::from_iter(metrics.keys().flat_map(starts));
        let (wide, narrow): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|id| id.matches('.').count() < 2);
        let names = BTreeSet::from_iter(metrics.values().map(|(name, _)| name.clone()));
        let blocks = ["SQ", "SQC", "TA", "TD", "TCP", "TCC", "CPC", "CPF", "SPI"].map(String::from);
        let choices = (
            subsequence(wide, 0..4),
            subsequence(narrow, 1..6),
            subsequence(Vec::from_iter(names), 0..3),
            subsequence(blocks.to_vec(), 0..2),
        );
        let config = Config { cases: 25, failure_persistence: None, ..Config::default() };
        let random = proptest::test_runner::TestRng::deterministic_rng(config.rng_algorithm);
        let words = choices.prop_map(|(a, b, c, d)| [a, b, c, d].concat());
        let outcome = TestRunner::new_with_rng(config, random).run(&words, |words| {
            let is_chosen = |(id, (name, counters)): &(&String, &(String, BTreeSet<String>))| {
                let own = counters.iter().filter(|counter| *counter != "SQ_WAVES");
                let blocks = own.map(|counter| counter.split('_').next().unwrap().to_string());
                starts(id)
                    .into_iter()
                    .chain([name.clone()])
                    .chain(blocks)
                    .any(|it| words.contains(&it))
            };
            let needed = metrics.iter().filter(is_chosen).flat_map(|(_, (_, counters))| counters);
            let plan = passes(work, &format!("--arch {architecture} -b {}", words.join(" ")));
            check_plan(&plan, needed.cloned().collect());
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{architecture}: {failure}"));
    }
}

fn cupti_knows_every_counter_of_nvidias_catalog(work: &Work) {
    let profile = format!(
        "LONGPOLE_CUPTI={} $LONGPOLE profile --plan --format json",
        tool("cuda-13/nvidia/cu13/lib/libcupti.so.13")
    );
    let plan = |arguments: &str| {
        let output = work.run(&format!("{profile} {arguments}"));
        assert_eq!(messages(&output), "", "{arguments}");
        let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
        (plan["passes"].as_array().unwrap().len(), plan["replays"].as_u64().unwrap())
    };
    for architecture in ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"] {
        let (runs, replays) = plan(&format!("--arch {architecture}"));
        assert!(runs == 1 && replays > 10);
        assert_eq!(plan(&format!("--arch {architecture} -b dram_bandwidth")), (1, 1));
    }
    let (turns, replays) = plan("--arch sm_90 --single-run");
    assert!(turns > 5 && replays < plan("--arch sm_90").1 / 2, "{turns} {replays}");
}

fn the_list_of_metrics_follows_the_choice(work: &Work) {
    let ids = |choice: &str| {
        work.check(&format!(
            "$LONGPOLE profile --list-metrics gfx942 --format csv {choice} | tail -n +2 | cut -d, -f1 | xargs"
        ))
    };
    assert_eq!(ids("-b 2.1.23 4 2.1.0"), "2 2.1 2.1.0 2.1.23 4 4.1\n");
    assert!(ids("").split(' ').count() > 300);
}

fn mistakes_are_named(work: &Work) {
    for (arguments, words) in [
        ("--plan --arch gfx942 -b 2 99 l3", "-b 99, l3 chooses nothing"),
        ("--list-metrics gfx942 -b 99", "-b 99 chooses nothing"),
        ("--plan --arch gfx908 --roof-only", "gfx908 has no counters of operations"),
        ("--plan --arch gfx1100", "gfx942"),
        ("-n app", "no program was given"),
        ("-d 5:2 -- true", "launches count from 0"),
        ("-- ./absent", "./absent"),
        ("--device 99 -- true", "there is no GPU 99"),
    ] {
        let output = work.run(&format!("$LONGPOLE profile {arguments}"));
        assert!(!output.status.success() && messages(&output).contains(words), "{output:?}");
    }
    assert!(!work.path("workloads").exists());
}
