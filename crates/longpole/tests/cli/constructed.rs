//! A small run in rocprofv3's CSV files, whose every figure can be worked out by eye.

use std::fs;

use crate::support::Work;

/// Writes `FOLDER/PID_*.csv`. All times are later by `shift`.
///
/// Two ranges called `step` each launch a `gemm` that runs after the range has ended. The first
/// also allocates 1000 bytes that are freed in the second, which allocates 30 that never are.
pub fn write_run(work: &Work, folder: &str, pid: u32, shift: i64) {
    let at = |start: i64, end: i64| format!("{},{}", start + shift, end + shift);
    let call = |domain, name, id, times: String| {
        format!("\"{domain}\",\"{name}\",{pid},{pid},{id},{times}")
    };
    let hip = |name, id, start, end| call("HIP_RUNTIME_API_EXT", name, id, at(start, end));
    let range = |name, id, start, end| call("MARKER_CORE_RANGE_API", name, id, at(start, end));
    let kernel = |name, stream, id, start, end| {
        format!(
            "\"KERNEL_DISPATCH\",\"Agent 1\",1,{stream},{pid},{id},1,\"{name}\",{id},{},0,0,8,0,16,64,1,1,64,1,1",
            at(start, end)
        )
    };
    let memory = |operation, agent, bytes, address: u64, id, start, end| {
        format!(
            "\"MEMORY_ALLOCATION\",\"MEMORY_ALLOCATION_{operation}\",\"{agent}\",{bytes},\"{address:#018x}\",{id},{}",
            at(start, end)
        )
    };
    const CALLS: &str =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
    const GEMM: &str = "void blas::gemm<float, 4>(float*)";
    let files = [
        (
            "agent_info",
            "Node_Id,Logical_Node_Id,Agent_Type,Name",
            vec!["0,0,\"CPU\",\"cpu\"".into(), "1,1,\"GPU\",\"gfx942\"".into()],
        ),
        (
            "marker_api_trace",
            CALLS,
            vec![
                range("step", 1, 1000, 2000),
                range("inner", 6, 3500, 3700),
                range("step", 4, 3000, 4000),
            ],
        ),
        (
            "hip_api_trace",
            CALLS,
            vec![
                hip("hipMalloc", 2, 1100, 1200),
                hip("hipLaunchKernel", 3, 1800, 1900),
                hip("hipMalloc", 5, 3100, 3200),
                hip("hipLaunchKernel", 7, 3550, 3650),
                hip("hipFree", 8, 3800, 3900),
                hip("hipLaunchKernel", 9, 4100, 4200),
            ],
        ),
        (
            "kernel_trace",
            "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,\
            LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z",
            vec![
                kernel(GEMM, 1, 3, 2100, 2600),
                kernel(GEMM, 1, 7, 4300, 5000),
                kernel("ncclDevKernel_Generic(void*)", 2, 9, 4800, 5200),
            ],
        ),
        (
            "memory_allocation_trace",
            "Kind,Operation,Agent_Id,Allocation_Size,Address,Correlation_Id,Start_Timestamp,End_Timestamp",
            vec![
                memory("ALLOCATE", "Agent 1", 1000, 0xa000, 2, 1110, 1190),
                memory("VMEM_ALLOCATE", "Agent 1", 30, 0xb000, 5, 3110, 3190),
                memory("FREE", "", 0, 0xa000, 8, 3810, 3820),
                memory("FREE", "", 0, 0, 8, 3830, 3840),
                memory("FREE", "", 0, 0xdead, 8, 3850, 3860),
            ],
        ),
    ];
    fs::create_dir_all(work.path(folder)).unwrap();
    for (kind, header, rows) in files {
        fs::write(
            work.path(&format!("{folder}/{pid}_{kind}.csv")),
            format!("{header}\n{}\n", rows.join("\n")),
        )
        .unwrap();
    }
}
