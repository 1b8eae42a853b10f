//! The arguments of CUDA's calls, against what a C compiler makes of NVIDIA's headers.

use std::fmt::Write;
use std::fs;

use longpole_trace::{Domain, Value};

use crate::cuda::{build_on_double, releases};
use crate::support::{RECORDING, Work, text};

crate::tests![of_every_call_in_cuda_12, of_every_call_in_cuda_13];

/// Writes the lists that `cupti_arguments.c` includes.
fn list_calls(work: &Work, release: &str) {
    let folder = release.split(" -I").nth(1).unwrap();
    let read = |name| fs::read_to_string(format!("{folder}/{name}")).unwrap();
    let ids = read("cupti_runtime_cbid.h") + &read("cupti_driver_cbid.h");
    let ids: std::collections::HashSet<_> = ids.split_whitespace().collect();
    let (mut names, mut calls) = (String::from("#define MORE_NAMES"), String::new());
    for (api, header) in [
        ("RUNTIME", "generated_cuda_runtime_api_meta.h"),
        ("RUNTIME", "generated_cudart_removed_meta.h"),
        ("DRIVER", "generated_cuda_meta.h"),
    ] {
        for declaration in read(header).split("typedef struct ").skip(1) {
            let (name, rest) = declaration.split_once("_params_st").unwrap();
            if !ids.contains(&*format!("CUPTI_{api}_TRACE_CBID_{name}")) {
                continue;
            }
            let members = rest.split('}').next().unwrap().split(';');
            let members =
                members.filter_map(|it| it.split("__dv").next()?.trim().rsplit_once([' ', '*']));
            let members: Vec<_> = members.map(|(_, it)| format!("MEMBER({name}, {it})")).collect();
            write!(names, " {api}_NAME({name}),").unwrap();
            writeln!(calls, "{{{api}_ID({name}), {{{}}}}},", members.join(", ")).unwrap();
        }
    }
    fs::write(work.path("names.h"), names + "\n").unwrap();
    fs::write(work.path("calls.h"), calls).unwrap();
    fs::write(work.path("cudart_removed.h"), "").unwrap();
}

/// Whether the value was read from just these bytes. Each has its top bit set.
fn is_read_from(value: &Value, bytes: &[u8], is_float: bool) -> bool {
    let widened = |bytes: &[u8], filler| {
        u64::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(filler)))
    };
    let numbers = |size| bytes.chunks(size).map(|it| widened(it, 0)).collect::<Vec<_>>();
    match *value {
        Value::Float(number) => is_float && (number as f32).to_le_bytes() == bytes,
        _ if is_float => false,
        Value::Pointer(address) => address.to_le_bytes() == bytes,
        Value::Uint(number) => numbers(8) == [number],
        Value::Int(number) => bytes.len() <= 8 && number.cast_unsigned() == widened(bytes, 0xff),
        Value::Text(ref shown) => match numbers(4)[..] {
            [x, y, z] => *shown == format!("{{z={z}, y={y}, x={x}}}"),
            _ if shown.starts_with('{') => {
                format!("{:?}", numbers(8)) == shown.replace('{', "[").replace('}', "]")
            }
            _ => *shown == bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
        },
        Value::Bool(_) => false,
    }
}

fn check_every_call(work: &Work, release: &str) {
    list_calls(work, release);
    build_on_double(work, "cupti_arguments", &format!("{release} -I."));
    let (output, report) = work.trace("--sys-trace", "./app");
    assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
    let (trace, spans) = work.spans(RECORDING);
    let calls = spans.iter().filter(|it| trace.catalog.names[it.0.name].domain == Domain::CudaApi);
    let (calls, expected) = (calls.collect::<Vec<_>>(), text(&output.stdout));
    assert!(calls.len() > 850 && calls.len() == expected.lines().count(), "{}", calls.len());
    for (result, ((span, detail), line)) in (1..).zip(calls.iter().zip(expected.lines())) {
        let (callback, members) = line.split_once(' ').unwrap();
        assert!(callback.starts_with(&trace.catalog.names[span.name].name), "{line}");
        let has_status = !["cudaGetErrorName", "cudaGetErrorString", "cudaCreateChannelDesc"]
            .contains(&callback.split('_').next().unwrap());
        assert_eq!(detail.result, has_status.then_some(result), "{line}");
        let arguments = detail.arguments.as_deref().unwrap_or_default();
        assert_eq!(arguments.len(), members.split(' ').count(), "{line}");
        for (argument, member) in arguments.iter().zip(members.split(' ')) {
            let fields: Vec<_> = member.split(':').collect();
            let [offset, size] = [1, 2].map(|at| fields[at].parse::<u8>().unwrap());
            let bytes: Vec<_> = (offset..offset + size).map(|at| 128 + at).collect();
            assert_eq!(&*argument.name, fields[0], "{line}");
            assert!(is_read_from(&argument.value, &bytes, fields[3] == "1"), "{line} {argument:?}");
        }
    }
}

fn of_every_call_in_cuda_12(work: &Work) {
    check_every_call(work, &releases()[0]);
}

fn of_every_call_in_cuda_13(work: &Work) {
    check_every_call(work, &releases()[1]);
    let has_arguments = || work.spans(RECORDING).1.iter().any(|it| it.1.arguments.is_some());
    assert!(work.trace("", "./app").1.figure("CUDA_API", "cudaMalloc", "calls") == 1);
    assert!(!has_arguments(), "they cost time, so the default has none");

    work.check("mkdir toolkit && mv cupti/include toolkit && mkdir toolkit/lib64");
    work.trace("--runtime-trace", "env CUDA_HOME=toolkit ./app");
    assert!(has_arguments());
    if longpole_spool::cupti::toolkit_folders().is_empty() {
        let (_, report) = work.trace("--runtime-trace", "./app");
        assert!(report.warnings().contains("Install CUPTI's headers"), "{}", report.warnings());
        assert!(report.figure("CUDA_API", "cudaGetDevice", "calls") == 1 && !has_arguments());
    }
}
