//! The names of columns, and which of them are needed.

use foldhash::HashSet;

use crate::formula::Counter;

pub const DISPATCH: &str = "DISPATCH_ID";
pub const KERNEL: &str = "KERNEL_NAME";
pub const GPU: &str = "GPU_ID";
pub const START: &str = "START_TIMESTAMP";
pub const END: &str = "END_TIMESTAMP";
pub const COUNTER_NAME: &str = "COUNTER_NAME";
pub const COUNTER_VALUE: &str = "COUNTER_VALUE";
/// What a level counter's pass calls its accumulator, in a wide file.
pub const ACCUMULATOR: &str = "SQ_ACCUM_PREV_HIRES";
/// In nanoseconds. No file's column has a key in lower case.
pub const DURATION: &str = "duration";
pub const GRID: &str = "GRID_SIZE";
/// The first three tell dispatches apart in the long form.
pub const LAUNCH_PROPERTIES: [&str; 7] = [
    GRID,
    "WORKGROUP_SIZE",
    "LDS_PER_WORKGROUP",
    "SCRATCH_PER_WORKITEM",
    "ARCH_VGPR",
    "ACCUM_VGPR",
    "SGPR",
];

/// One key for every spelling of a column.
pub fn column_key(title: &str) -> String {
    let title = title.trim().to_ascii_uppercase();
    let key = match &*title {
        // Omniperf 1.x.
        "INDEX" => DISPATCH,
        "KERNELNAME" => KERNEL,
        "GPU-ID" => GPU,
        "BEGINNS" => START,
        "ENDNS" => END,
        "GRD" => GRID,
        "WGR" => "WORKGROUP_SIZE",
        "LDS" => "LDS_PER_WORKGROUP",
        "SCR" => "SCRATCH_PER_WORKITEM",
        "VGPR" => "ARCH_VGPR",
        // rocprofv3 sums a counter over its instances whether or not its name says so.
        other => other.strip_suffix("_SUM").unwrap_or(other),
    };
    key.replace("TCC_EA0_", "TCC_EA_")
}

pub fn is_launch_property(key: &str) -> bool {
    key == DURATION || LAUNCH_PROPERTIES.contains(&key)
}

pub fn accumulator_of(level: &str) -> String {
    format!("{level}_ACCUM")
}

/// Such as `SQ_LEVEL_WAVES`.
pub fn is_level_counter(key: &str) -> bool {
    key.starts_with("SQ") && key.contains("_LEVEL") && !key.ends_with("_ACCUM")
}

/// Keys, each with whether it is wanted by channel, and the level counter whose pass it must be from.
#[derive(Default)]
pub struct Wanted(HashSet<(String, bool, Option<String>)>);

impl Wanted {
    pub fn add(&mut self, counter: &Counter) {
        // The long form has no passes.
        for level in [None, counter.level.clone()] {
            self.0.insert((counter.key.clone(), counter.channel.is_some(), level));
        }
    }

    pub fn has(&self, key: &str, level: Option<&str>) -> bool {
        let base = key.split('[').next().unwrap_or(key);
        self.0.contains(&(base.into(), base.len() < key.len(), level.map(String::from)))
    }
}
