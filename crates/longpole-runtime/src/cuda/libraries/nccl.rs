//! NCCL's functions for the host, up to release 2.28.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use longpole_spool::feature;
use longpole_spool::gpu::{Api, ValueKind};

use super::Library;
use crate::gpu::signatures::INT;

pub static NCCL: Library = Library {
    api: Api::Nccl,
    feature: feature::COLLECTIVE_CALLS,
    prefix: "nccl",
    known_by: "pncclAllReduce",
    declarations: DECLARATIONS,
    types,
    is_loaded: AtomicBool::new(false),
    functions: OnceLock::new(),
};

pub const RETURN_TEXT: [&str; 2] = ["ncclGetErrorString", "ncclGetLastError"];

fn types(name: &str) -> Option<ValueKind> {
    Some(match name {
        "ncclComm_t" | "ncclWindow_t" | "cudaStream_t" => ValueKind::Pointer,
        "ncclDataType_t" | "ncclRedOp_t" | "ncclResult_t" | "ncclScalarResidence_t" => INT,
        "ncclUniqueId" => ValueKind::Bytes { bytes: 128, alignment: 1 },
        _ => return None,
    })
}

const DECLARATIONS: &str = "
AllReduce: const void* sendbuff; void* recvbuff; size_t count; ncclDataType_t datatype; \
    ncclRedOp_t op; ncclComm_t comm; cudaStream_t stream
Reduce: const void* sendbuff; void* recvbuff; size_t count; ncclDataType_t datatype; \
    ncclRedOp_t op; int root; ncclComm_t comm; cudaStream_t stream
ReduceScatter: const void* sendbuff; void* recvbuff; size_t recvcount; ncclDataType_t datatype; \
    ncclRedOp_t op; ncclComm_t comm; cudaStream_t stream
AllGather: const void* sendbuff; void* recvbuff; size_t sendcount; ncclDataType_t datatype; \
    ncclComm_t comm; cudaStream_t stream
AlltoAll: const void* sendbuff; void* recvbuff; size_t count; ncclDataType_t datatype; \
    ncclComm_t comm; cudaStream_t stream
Broadcast Gather Scatter: const void* sendbuff; void* recvbuff; size_t count; \
    ncclDataType_t datatype; int root; ncclComm_t comm; cudaStream_t stream
Bcast: void* buff; size_t count; ncclDataType_t datatype; int root; ncclComm_t comm; \
    cudaStream_t stream
Send: const void* sendbuff; size_t count; ncclDataType_t datatype; int peer; ncclComm_t comm; \
    cudaStream_t stream
Recv: void* recvbuff; size_t count; ncclDataType_t datatype; int peer; ncclComm_t comm; \
    cudaStream_t stream
GroupStart GroupEnd:
GroupSimulateEnd: ncclSimInfo_t* simInfo

GetUniqueId: ncclUniqueId* uniqueId
CommInitAll: ncclComm_t* comm; int ndev; const int* devlist
CommInitRank: ncclComm_t* comm; int nranks; ncclUniqueId commId; int rank
CommInitRankConfig: ncclComm_t* comm; int nranks; ncclUniqueId commId; int rank; \
    ncclConfig_t* config
CommInitRankScalable: ncclComm_t* newcomm; int nranks; int myrank; int nId; \
    ncclUniqueId* commIds; ncclConfig_t* config
CommSplit: ncclComm_t comm; int color; int key; ncclComm_t* newcomm; ncclConfig_t* config
CommShrink: ncclComm_t comm; int* excludeRanksList; int excludeRanksCount; ncclComm_t* newcomm; \
    ncclConfig_t* config; int shrinkFlags
CommRevoke: ncclComm_t comm; int revokeFlags
CommFinalize CommDestroy CommAbort GetLastError: ncclComm_t comm

GetVersion: int* version
GetErrorString: ncclResult_t result
CommGetAsyncError: ncclComm_t comm; ncclResult_t* asyncError
CommCount: ncclComm_t comm; int* count
CommCuDevice: ncclComm_t comm; int* device
CommUserRank: ncclComm_t comm; int* rank

MemAlloc: void** ptr; size_t size
MemFree: void* ptr
CommRegister: ncclComm_t comm; void* buff; size_t size; void** handle
CommDeregister: ncclComm_t comm; void* handle
CommWindowRegister: ncclComm_t comm; void* buff; size_t size; ncclWindow_t* win; int winFlags
CommWindowDeregister: ncclComm_t comm; ncclWindow_t win
RedOpCreatePreMulSum: ncclRedOp_t* op; void* scalar; ncclDataType_t datatype; \
    ncclScalarResidence_t residence; ncclComm_t comm
RedOpDestroy: ncclRedOp_t op; ncclComm_t comm
";
