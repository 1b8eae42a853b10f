//! `profile` on a GPU.

use super::{GPU, need_gpu};
use crate::analyze::records;
use crate::support::Work;

crate::tests![known_work_is_counted_by_replay_and_in_turns];

fn known_work_is_counted_by_replay_and_in_turns(work: &Work) {
    need_gpu(work);
    work.build("nvcc", "-O2 -arch=native $SOURCES/../../../../examples/kernels.cu");
    let _alone = GPU.write();
    // No one pass holds all of them.
    let choice = "--no-roof -b dram_read_bytes f32_operations lds_loads";
    for (folder, flags, dispatches) in [("replay", "", 15), ("turns", "--single-run", 5)] {
        work.check(&format!("$LONGPOLE profile -p {folder} {flags} {choice} -- ./app"));
        let rows = records(&work.check(&format!("cat {folder}/pmc_perf.csv")));
        assert_eq!(rows.len(), dispatches);
        for (kernel, counter, expected) in [
            ("copy", "dram__bytes_read.sum", 1u64 << 31),
            ("fma_loop", "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum", 1 << 34),
            ("bank_conflicts", "smsp__inst_executed_op_shared_ld.sum", 1 << 23),
        ] {
            let row = rows.iter().find(|row| row["Kernel_Name"].starts_with(kernel)).unwrap();
            let error = row[counter].parse::<f64>().unwrap() / expected as f64 - 1.0;
            assert!(error.abs() < 0.02, "{folder}: {counter} of {kernel} is off by {error}");
        }
    }
}
