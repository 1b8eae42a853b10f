//! `longpole analyze`, on real workloads and on one whose every figure can be worked out by eye.

pub mod damage;
pub mod expected;
pub mod layouts;
pub mod options;
pub mod panels;
pub mod verdicts;

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::support::{Work, messages, test_data};

pub type Record = BTreeMap<String, String>;

/// By table, row and column.
#[derive(Debug, PartialEq)]
pub struct Cells(pub BTreeMap<[String; 3], Record>);

pub fn records(text: &str) -> Vec<Record> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

impl Cells {
    fn parse(text: &str) -> Self {
        let keyed = |record: Record| {
            (["table_id", "metric_id", "column"].map(|key| record[key].clone()), record)
        };
        Self(records(text).into_iter().map(keyed).collect())
    }

    #[track_caller]
    pub fn of(work: &Work, arguments: &str) -> Self {
        Self::parse(&work.check(&format!("LC_ALL=C $LONGPOLE analyze {arguments} --format csv")))
    }

    /// A row of a list is given as its table's id and its number.
    #[track_caller]
    pub fn text(&self, id: &str, column: &str) -> &str {
        let (table, number) = id.rsplit_once('.').unwrap();
        let find = |row: &str| self.0.get(&[table, row, column].map(String::from));
        &find(id).or(find(number)).unwrap_or_else(|| panic!("there is no {id} {column}"))["value"]
    }

    #[track_caller]
    pub fn check(&self, id: &str, column: &str, expected: f64) {
        let found = self.text(id, column);
        assert!(
            is_close(found.parse().unwrap_or(f64::NAN), expected),
            "{id} {column} is {found:?}, not {expected}"
        );
    }

    pub fn tables(&self) -> Vec<&str> {
        let mut tables: Vec<_> = self.0.keys().map(|[table, ..]| &**table).collect();
        tables.dedup();
        tables
    }
}

fn is_close(found: f64, expected: f64) -> bool {
    (found - expected).abs() <= 1e-9 * expected.abs().max(1.0)
}

fn json(work: &Work, arguments: &str) -> Value {
    serde_json::from_str(&work.check(&format!("$LONGPOLE analyze {arguments} --format json")))
        .unwrap()
}

/// With its line breaks taken out.
fn text(work: &Work, arguments: &str) -> String {
    work.check(&format!("LC_ALL=C $LONGPOLE analyze {arguments}"))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
fn check_warned(work: &Work, arguments: &str, words: &[&str]) {
    let output = work.run(&format!("$LONGPOLE analyze {arguments}"));
    assert!(
        output.status.success() && words.iter().all(|word| messages(&output).contains(word)),
        "{arguments}: {}",
        messages(&output)
    );
}

pub fn real(name: &str) -> String {
    test_data(&format!("workloads/{name}"))
}

/// An MI200 with 100 CUs at 1 GHz, two L2 channels, and 1,024 GB/s of HBM.
const SPECS: &str = "\
gpu_model,gpu_arch,cu_per_gpu,simd_per_cu,se_per_gpu,wave_size,max_waves_per_cu,max_sclk,max_mclk,total_l2_chan,sqc_per_gpu,num_xcd,num_hbm_channels
MI200,gfx90a,100,4,8,64,32,1000,1000,2,50,1,32
";
/// `copy` runs for 1 and 3 us, and `fill` for 2.
pub const COUNTERS: &str = "\
Dispatch_ID,Kernel_Name,GPU_ID,Grid_Size,Workgroup_Size,SQ_WAVES,GRBM_GUI_ACTIVE,SQ_INSTS_SALU,TCC_REQ_sum,TCC_HIT[0],TCC_MISS[0],TCC_HIT[1],TCC_MISS[1],Start_Timestamp,End_Timestamp
10,\"void copy<float, 4>(float*, int)\",2,6400,64,100,1000,2000,1000,10,30,20,20,5000,6000
11,_Z4fillIiEvPT_,3,12800,64,200,2000,1000,500,0,0,5,15,7000,9000
12,\"void copy<float, 4>(float*, int)\",2,6400,64,100,3000,4000,6000,30,10,40,0,10000,13000
";

pub fn write_workload(work: &Work, folder: &str, counters: &str) {
    fs::create_dir_all(work.path(folder)).unwrap();
    fs::write(work.path(folder).join("sysinfo.csv"), SPECS).unwrap();
    fs::write(work.path(folder).join("pmc_perf.csv"), counters).unwrap();
}
