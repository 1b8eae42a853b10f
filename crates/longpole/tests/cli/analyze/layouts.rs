//! The layouts of which there is no sample, made from the samples of others.

use std::collections::BTreeMap;
use std::fs;

use super::expected::{check_matches, expected};
use super::{COUNTERS, Cells, Record, check_warned, real, records, text, write_workload};
use crate::support::{Work, real_trace};

crate::tests![
    passes_are_joined,
    passes_that_differ,
    ranks_that_share_a_gpu_repeat_ids,
    a_file_for_each_long_pass,
    rocprofv3s_own_output,
    counters_of_an_unknown_gpu,
    pc_samples,
    a_file_of_many_blocks
];

fn write(work: &Work, path: &str, titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    fs::create_dir_all(work.path(path).parent().unwrap()).unwrap();
    let mut writer = csv::Writer::from_path(work.path(path)).unwrap();
    writer.write_record(titles).unwrap();
    rows.into_iter().for_each(|row| writer.write_record(row).unwrap());
}

fn passes_are_joined(work: &Work) {
    work.check(&format!("cp -r {} w && chmod -R u+w w && rm w/pmc_perf.csv", real("vcopy_MI350")));
    let (found, mut expected) = (Cells::of(work, "-p w"), expected("vcopy_MI350", "default.csv"));
    // rocprof-compute averaged the timestamps, and stored 16919.75.
    assert!(Cells::of(work, "-p w -d 1").text("7.2.0", "Avg").starts_with("16919.38"));
    expected.0.retain(|_, cell| cell["unit"].contains("per kernel") || cell["unit"] == "Cycles");
    check_matches(&found, &expected, "joined");
}

fn passes_that_differ(work: &Work) {
    write_workload(work, "w", "");
    work.check("rm w/pmc_perf.csv");
    let pass = |name: &str, counter: &str, rows: &str| {
        fs::write(
            work.path("w").join(name),
            format!(
                "Dispatch_ID,Kernel_Name,Grid_Size,{counter},Start_Timestamp,End_Timestamp\n{rows}"
            ),
        )
        .unwrap();
    };
    pass(
        "pmc_perf_0.csv",
        "SQ_WAVES",
        "0,a,64,1,0,10\n1,b,64,2,0,10\n2,a,128,4,0,10\n3,c,64,8,0,10\n",
    );
    pass("pmc_perf_1.csv", "SQ_INSTS", "0,a,128,40,0,30\n1,a,64,10,0,20\n2,b,64,20,0,20\n");
    let joined = Cells::of(work, "-p w");
    [("7.2.2", "Min", 10.0), ("7.2.2", "Max", 10.0), ("7.2.0", "Max", 20.0)]
        .into_iter()
        .for_each(|(id, column, value)| joined.check(id, column, value));
    check_warned(work, "-p w", &["pmc_perf_1.csv", "3 of 4"]);
    fs::write(work.path("w/profiling_config.yaml"), "join_type: kernel\n").unwrap();
    pass("timestamps.csv", "Other", "0,a,64,0,0,7\n1,b,64,0,0,7\n2,a,128,0,0,7\n");
    let by_name = Cells::of(work, "-p w");
    [("7.2.2", "Max", 40.0), ("7.2.0", "Max", 7.0)]
        .into_iter()
        .for_each(|(id, column, value)| by_name.check(id, column, value));
    // Sorted by a spreadsheet, and with times too long for an f64.
    let late = |time: u32| format!("17000000000000000{time:02}.0");
    pass(
        "timestamps.csv",
        "Other",
        &format!("2,a,128,0,{0},{1}\n1,b,64,0,0,7\n0,a,64,0,{0},{2}\n", late(1), late(10), late(4)),
    );
    Cells::of(work, "-p w -d 0").check("7.2.0", "Avg", 3.0);
    Cells::of(work, "-p w -d 2").check("7.2.0", "Avg", 9.0);
}

fn ranks_that_share_a_gpu_repeat_ids(work: &Work) {
    let titles = "Dispatch_ID,Kernel_Name,GRBM_GUI_ACTIVE,Start_Timestamp,End_Timestamp";
    write_workload(work, "w", &format!("{titles}\n0,a,100,0,10\n0,a,100,0,30\n"));
    let level = "Dispatch_ID,Kernel_Name,SQ_ACCUM_PREV_HIRES\n0,a,200\n0,a,600\n";
    fs::write(work.path("w/SQ_LEVEL_WAVES.csv"), level).unwrap();
    let cells = Cells::of(work, "-p w");
    cells.check("7.2.0", "Avg", 20.0);
    // 200 and 600 waves, summed over 100 cycles.
    cells.check("7.2.7", "Min", 2.0);
    cells.check("7.2.7", "Max", 6.0);
}

/// The rows of the long sample, pass by pass.
fn long_passes() -> Vec<Vec<Record>> {
    let mut passes = Vec::<Vec<Record>>::new();
    let mut last_id = "9".to_string();
    for row in records(&fs::read_to_string(real("vcopy_MI300X_A1_rocpd/pmc_perf.csv")).unwrap()) {
        if row["Dispatch_ID"] < last_id {
            passes.push(Vec::new());
        }
        last_id = row["Dispatch_ID"].clone();
        passes.last_mut().unwrap().push(row);
    }
    assert_eq!(passes.len(), 12);
    passes
}

fn a_file_for_each_long_pass(work: &Work) {
    for (number, pass) in long_passes().into_iter().enumerate() {
        let level =
            pass.iter().map(|row| &row["Counter_Name"]).find(|name| name.ends_with("_ACCUM"));
        let titles: Vec<_> = ["GUID", "Correlation_Id"]
            .into_iter()
            .chain(pass[0].keys().map(|key| &**key))
            .collect();
        let rows = pass.iter().map(|row| {
            [format!("run-{number}"), "1".into()].into_iter().chain(row.values().cloned()).collect()
        });
        write(
            work,
            &format!("w/results_pmc_perf_{}.csv", level.cloned().unwrap_or(number.to_string())),
            &titles,
            rows,
        );
    }
    work.check(&format!(
        "sed s/num_hbm_channels/num_memory_channels/ {} > w/sysinfo.csv",
        real("vcopy_MI300X_A1_rocpd/sysinfo.csv")
    ));
    for step in ["true", "gzip w/results_*"] {
        work.check(step);
        check_matches(
            &Cells::of(work, "-p w"),
            &expected("vcopy_MI300X_A1_rocpd", "default.csv"),
            step,
        );
    }
}

fn rocprofv3s_own_output(work: &Work) {
    const TITLES: [(&str, &str); 14] = [
        ("Correlation_Id", "Dispatch_ID"),
        ("Dispatch_Id", "Dispatch_ID"),
        ("Agent_Id", "GPU_ID"),
        ("Grid_Size", "Grid_Size"),
        ("Kernel_Name", "Kernel_Name"),
        ("Workgroup_Size", "Workgroup_Size"),
        ("LDS_Block_Size", "LDS_Per_Workgroup"),
        ("Scratch_Size", "Scratch_Per_Workitem"),
        ("VGPR_Count", "Arch_VGPR"),
        ("SGPR_Count", "SGPR"),
        ("Counter_Name", "Counter_Name"),
        ("Counter_Value", "Counter_Value"),
        ("Start_Timestamp", "Start_Timestamp"),
        ("End_Timestamp", "End_Timestamp"),
    ];
    let mut durations = BTreeMap::new();
    for (number, pass) in long_passes().into_iter().enumerate() {
        let time = |row: &Record, key| row[key].parse::<u64>().unwrap();
        durations.extend(pass.iter().map(|row| {
            (
                time(row, "Start_Timestamp"),
                time(row, "End_Timestamp") - time(row, "Start_Timestamp"),
            )
        }));
        let rows = pass.iter().filter(|row| !row["Counter_Name"].contains('[')).map(|row| {
            TITLES.iter().map(|(_, key)| row[*key].replace("TCC_HIT_sum", "TCC_HIT")).collect()
        });
        write(
            work,
            &format!("out/pmc_{number}/{number}_counter_collection.csv"),
            &TITLES.map(|(title, _)| title),
            rows,
        );
        let agent = "Node_Id,Logical_Node_Id,Agent_Type,Name,Cu_Count,Simd_Per_Cu,Num_Shader_Banks,Wave_Front_Size,Max_Waves_Per_Cu,Max_Engine_Clk_Fcompute,Num_Xcc\n\
            2,2,GPU,gfx942,304,4,32,64,32,2100,8\n";
        fs::write(work.path(&format!("out/pmc_{number}/{number}_agent_info.csv")), agent).unwrap();
    }
    let (found, mut expected) =
        (Cells::of(work, "-p out"), expected("vcopy_MI300X_A1_rocpd", "default.csv"));
    found.check("7.2.0", "Avg", durations.values().sum::<u64>() as f64 / 36.0);
    let is_untimed = |cell: &Record| {
        cell["unit"].contains("per kernel")
            || ["Cycles", "Pct"].contains(&&*cell["unit"]) && cell["metric_id"] != "17.1.1"
    };
    expected.0.retain(|key, cell| key[0] != "18.1" && (is_untimed(cell) || key[2] == "Peak"));
    check_matches(&found, &expected, "rocprofv3");
    work.check("$LONGPOLE export out/pmc_0 -f rocpd -d db -o run");
    let counters = |path| {
        Cells::of(work, &format!("-p {path} -b counters --specs-correction gpu_arch:gfx942"))
            .0
            .into_iter()
            .filter(|(key, _)| key[0] == "22.1")
            .collect::<Vec<_>>()
    };
    assert_eq!(counters("out/pmc_0").len(), 5 * 4);
    assert_eq!(counters("db"), counters("out/pmc_0"));
}

fn counters_of_an_unknown_gpu(work: &Work) {
    let path = real_trace("v3-csv-counters-rocm714");
    check_warned(work, &format!("-p {path}"), &["no metrics for gfx1201"]);
    let rows = records(&fs::read_to_string(format!("{path}/r_counter_collection.csv")).unwrap());
    let values = rows
        .iter()
        .filter(|row| row["Counter_Name"] == "GL2C_EA_RDREQ_sum")
        .map(|row| row["Counter_Value"].parse::<f64>().unwrap());
    Cells::of(work, &format!("-p {path}")).check("22.1.0", "Max", values.fold(0.0, f64::max));
}

fn pc_samples(work: &Work) {
    write_workload(work, "w", COUNTERS);
    let samples = "Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,Correlation_Id\n\
        1,255,10,s_waitcnt,copy.hip:7,1\n2,255,10,v_add,copy.hip:8,1\n3,255,10,s_waitcnt,copy.hip:7,1\n";
    fs::write(work.path("w/ps_file_pc_sampling_host_trap.csv"), samples).unwrap();
    assert!(
        text(work, "-p w -b 21")
            .ends_with("source_line instruction count copy.hip:7 s_waitcnt 2 copy.hip:8 v_add 1")
    );
}

/// Names with line ends and quotes lie across the ends of the blocks that are read at once.
fn a_file_of_many_blocks(work: &Work) {
    const ROWS: u64 = 30_000;
    write_workload(work, "w", "");
    let name = |row: u64| format!("k{}{}", row % 3, "\n\"x\",".repeat(20 + row as usize % 3));
    let rows = (0..ROWS).map(|row| vec![row.to_string(), name(row), row.to_string()]);
    write(work, "w/pmc_perf.csv", &["Dispatch_ID", "Kernel_Name", "SQ_INSTS_SALU"], rows);
    let report = super::json(work, "-p w -b 10.1.4");
    assert_eq!(report["tables"][0]["rows"].as_array().unwrap().len(), 3);
    assert_eq!(report["tables"][2]["rows"][0]["values"]["Avg"], (ROWS - 1) as f64 / 2.0);
    work.check("echo 1,k,x >> w/pmc_perf.csv");
    crate::usage::check_refused(work, "analyze -p w", &[&format!("line {}", 2 + 22 * ROWS)]);
}
