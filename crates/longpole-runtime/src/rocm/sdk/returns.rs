//! What a function returns, which the SDK does not say.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Status,
    /// A signal's value or a queue's index, of 64 bits.
    Number,
    /// Nothing, a text or a pointer.
    NoNumber,
}

impl Returns {
    pub fn of(name: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_atomic = name.starts_with("hsa_signal_") || name.starts_with("hsa_queue_");
        match name {
            _ if has(&["ErrorName", "ErrorString"]) && !name.starts_with("hipDrv") => {
                Self::NoNumber
            }
            _ if has(&["KernelNameRef", "__hipRegister", "__hipUnregister"]) => Self::NoNumber,
            "hipApiName" | "hipCreateChannelDesc" | "ncclGetLastError" => Self::NoNumber,
            _ if !is_atomic || has(&["_create", "_destroy", "_inactivate", "_group_"]) => {
                Self::Status
            }
            _ if has(&["_load_", "_wait_", "_exchange_", "_cas_", "_add_write_"]) => Self::Number,
            _ => Self::NoNumber,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_are_taken_for_results() {
        let cases = [
            (
                "hipMalloc hipDrvGetErrorName hipGetLastError __hipPushCallConfiguration ncclAllReduce",
                Returns::Status,
            ),
            (
                "hsa_signal_create hsa_queue_destroy hsa_signal_group_wait_any_relaxed hsa_amd_signal_create",
                Returns::Status,
            ),
            (
                "hsa_signal_wait_scacquire hsa_queue_add_write_index_relaxed hsa_signal_cas_relaxed",
                Returns::Number,
            ),
            (
                "hsa_signal_add_relaxed hsa_queue_store_write_index_relaxed hsa_signal_silent_store_relaxed",
                Returns::NoNumber,
            ),
            (
                "hipGetErrorString __hipRegisterFatBinary ncclGetErrorString rocJpegGetErrorName",
                Returns::NoNumber,
            ),
        ];
        for (names, expected) in cases {
            names.split(' ').for_each(|name| assert_eq!(Returns::of(name), expected, "{name}"));
        }
    }
}
