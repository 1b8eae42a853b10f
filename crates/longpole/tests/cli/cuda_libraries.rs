//! The calls of NCCL and nvJPEG, with no GPU.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use longpole_trace::{Detail, Domain, Value};

use crate::cuda::{build_on_double, releases};
use crate::support::{RECORDING, Work, text, tool};

crate::tests![
    nccl_that_is_opened_later,
    nvjpeg_itself,
    nvjpeg_as_its_header_declares_it,
    nccl_as_its_header_declares_it,
];

/// As in `name(first=1, second=0x10) = 0`.
pub fn shown(name: &str, detail: &Detail) -> String {
    let arguments = detail.arguments.iter().flatten();
    let arguments: Vec<_> = arguments.map(|it| format!("{}={}", it.name, it.value)).collect();
    let result = detail.result.map(|result| format!(" = {result}")).unwrap_or_default();
    format!("{name}({}){result}", arguments.join(", "))
}

/// By start.
pub fn calls_in(work: &Work, recording: &Path, domain: Domain) -> Vec<(String, Detail)> {
    let (trace, spans) = work.spans(recording);
    let named = spans.into_iter().map(|(span, detail)| (&trace.catalog.names[span.name], detail));
    named.filter(|it| it.0.domain == domain).map(|(name, it)| (name.name.clone(), it)).collect()
}

fn calls(work: &Work, domain: Domain) -> Vec<(String, Detail)> {
    calls_in(work, RECORDING.as_ref(), domain)
}

fn nccl_that_is_opened_later(work: &Work) {
    build_on_double(work, "cupti_nccl", &releases()[1]);
    assert!(work.trace("-r", "./app").1.warnings().contains("it is linked statically"));

    work.check("gcc -shared -fPIC $SOURCES/nccl_double.c $PWD/cupti/lib/* -o libnccl-abc.so.2");
    work.build("gcc", "-DPROGRAM $SOURCES/nccl_double.c -ldl");
    let (output, report) = work.trace("-r", "./app ./libnccl-abc.so.2");
    assert_eq!((&*text(&output.stdout), &*report.warnings()), ("0 4 invalid argument\n", "[]"));
    let [began, reduced, explained] = &calls(work, Domain::NcclApi)[..] else {
        panic!("NCCL's call of itself is left out: {}", report.0)
    };
    let id = format!("01{}02", "00".repeat(126));
    assert!(shown("", &began.1).ends_with(&format!(", nranks=8, commId={id}, rank=5) = 0")));
    assert_eq!(
        [reduced, explained].map(|(name, detail)| shown(name, detail)),
        [
            "ncclAllReduce(sendbuff=0x10, recvbuff=0x20, count=1000, datatype=7, op=2, comm=0x30, \
             stream=0x40) = 4",
            "ncclGetErrorString(result=4)"
        ]
    );
    let (launch, kernel) = (&calls(work, Domain::CudaApi)[0].1, &calls(work, Domain::Kernel)[0].1);
    assert_eq!((kernel.correlation, launch.correlation), (Some(101), Some(101)));
    assert!(reduced.1.correlation.is_some() && launch.parent_correlation == reduced.1.correlation);

    assert!(work.trace("", "./app ./libnccl-abc.so.2").1.domain("NCCL_API").is_null());
    work.check("cp libnccl-abc.so.2 librccl.so.1");
    assert!(work.trace("-r", "./app ./librccl.so.1").1.domain("NCCL_API").is_null());
}

fn nvjpeg_itself(work: &Work) {
    let (folder, cuda) = (tool("nvjpeg/nvidia/cu13"), tool("cuda-13/nvidia/cu13"));
    let source = "#include <nvjpeg.h>\nint main(void) { int major = 0; \
        nvjpegGetProperty(MAJOR_VERSION, &major); return major + nvjpegDestroy(0); }";
    fs::write(work.path("main.c"), source).unwrap();
    let library = format!("{folder}/lib/libnvjpeg.so.13 -Wl,-rpath,{folder}/lib");
    work.build("gcc", &format!("main.c -I{folder}/include -I{cuda}/include {library}"));
    let (output, _) = work.trace_unchanged("--rocjpeg-trace", "./app");
    let calls = calls(work, Domain::RocjpegApi);
    let refusal = output.status.code().unwrap() - 13;
    assert!(calls.len() == 2 && refusal > 0, "{calls:?}");
    assert!(shown(&calls[0].0, &calls[0].1).starts_with("nvjpegGetProperty(type=0, value=0x7"));
    assert_eq!(shown(&calls[1].0, &calls[1].1), format!("nvjpegDestroy(handle=0x0) = {refusal}"));
}

/// Each function's name, and its parameters as they are declared.
fn prototypes(work: &Work, header: &str, prefix: &str) -> Vec<(String, Vec<String>)> {
    let source = work.check(&format!("gcc -fpreprocessed -dD -E -P {header} | grep -v '^ *#'"));
    let prototype = |statement: &str| {
        let (head, parameters) = statement.trim().strip_suffix(')')?.rsplit_once('(')?;
        let name = head.split_whitespace().last()?.strip_prefix(prefix)?;
        let parameters = parameters.split(',').map(str::trim).filter(|it| !it.is_empty());
        (!head.contains("void"))
            .then(|| (format!("{prefix}{name}"), parameters.map(Into::into).collect()))
    };
    source.split(';').filter_map(prototype).collect()
}

/// Calls each function with argument n filled with the byte n.
fn check_declarations(work: &Work, header: &str, prefix: &str, flag: &str, domain: Domain) {
    let functions = prototypes(work, header, prefix);
    let mut library = String::from("int pncclAllReduce(void) { return 0; }\n");
    let mut program = format!(
        "#include <stdio.h>\n#include <string.h>\n#include \"{header}\"\nint main(void) {{\n"
    );
    let name_of = |declared: &String| declared.rsplit([' ', '*']).next().unwrap().to_string();
    for (name, parameters) in &functions {
        writeln!(library, "int {name}(void) {{ return 3; }}").unwrap();
        program += "{";
        for (byte, declared) in (1..).zip(parameters) {
            let (declared, name) = (declared.trim_start_matches("const "), name_of(declared));
            write!(program, "{declared}; memset(&{name}, {byte}, sizeof {name});").unwrap();
            write!(program, "printf(\"%zu \", sizeof {name});").unwrap();
        }
        let names: Vec<_> = parameters.iter().map(name_of).collect();
        writeln!(program, "{name}({}); puts(\"\"); }}", names.join(", ")).unwrap();
    }
    fs::write(work.path("library.c"), library).unwrap();
    fs::write(work.path("main.c"), program + "}\n").unwrap();
    work.check("gcc -shared -fPIC library.c -o library.so");
    // NCCL's header uses nothing of these, and they need a further package.
    work.check("touch cuda_fp16.h cuda_bf16.h cuda_fp8.h");
    let cuda = tool("cuda-13/nvidia/cu13");
    work.build("gcc", &format!("-w -I. -I{cuda}/include main.c $PWD/library.so"));
    let sizes = text(&work.trace_unchanged(flag, "./app").0.stdout);
    let calls = calls(work, domain);
    let names = |all: Vec<&String>| all.into_iter().cloned().collect::<Vec<_>>();
    assert_eq!(
        names(calls.iter().map(|it| &it.0).collect()),
        names(functions.iter().map(|it| &it.0).collect())
    );
    assert!(calls.len() > 30);
    for (((name, parameters), (_, detail)), sizes) in
        functions.iter().zip(&calls).zip(sizes.lines())
    {
        let expected =
            (1..).zip(parameters).zip(sizes.split(' ')).map(|((byte, declared), size)| {
                (name_of(declared), format!("{byte:02x}").repeat(size.parse().unwrap()))
            });
        let found = detail.arguments.iter().flatten().map(|argument| {
            let digits = match &argument.value {
                Value::Pointer(number) | Value::Uint(number) => format!("0{number:x}"),
                Value::Int(number) => format!("0{number:x}"),
                other => other.to_string(),
            };
            (argument.name.to_string(), digits)
        });
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{name}");
    }
}

fn nvjpeg_as_its_header_declares_it(work: &Work) {
    let header = tool("nvjpeg/nvidia/cu13/include/nvjpeg.h");
    check_declarations(work, &header, "nvjpeg", "--rocjpeg-trace", Domain::RocjpegApi);
}

fn nccl_as_its_header_declares_it(work: &Work) {
    let header = tool("nccl-include/nccl.h");
    check_declarations(work, &header, "nccl", "--rccl-trace", Domain::NcclApi);
}
