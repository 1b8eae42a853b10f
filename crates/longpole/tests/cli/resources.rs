//! `trace --resource-interval`. `resources.c` states what it uses.

use std::collections::{BTreeMap, BTreeSet};

use longpole_trace::{Counter, Trace};

use crate::support::{RECORDING, Work, tool};

crate::tests![tracks_add_up_to_what_the_program_used, nvidias_gauges, amds_gauges];

/// Each track's times and values, for the process that has the most memory.
fn tracks(trace: &Trace) -> BTreeMap<&str, Vec<(i64, f64)>> {
    let (mut readings, mut tracks) =
        (trace.rows::<Counter>().unwrap(), BTreeMap::<_, Vec<_>>::new());
    readings.sort_by_key(|it| it.time_ns);
    let name = |it: &Counter| &*trace.catalog.names[it.name].name;
    let of_memory = readings.iter().filter(|it| name(it).starts_with("Resident"));
    let largest = of_memory.max_by(|a, b| a.value.total_cmp(&b.value)).map(|it| it.process);
    for reading in readings.iter().filter(|it| Some(it.process) == largest) {
        tracks.entry(name(reading)).or_default().push((reading.time_ns, reading.value));
    }
    tracks
}

fn tracks_add_up_to_what_the_program_used(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/resources.c");
    work.trace("", "true");
    assert!(tracks(&work.spans(RECORDING).0).is_empty());

    work.trace("--resource-interval 20 --sample 0", "bash -c './app; sleep 0.2; true'");
    let (trace, _) = work.spans(RECORDING);
    let tracks = tracks(&trace);
    let memory = &tracks["Resident memory (bytes)"];
    let growth =
        (memory.iter().map(|it| it.1).fold(0.0, f64::max) - memory[0].1) / f64::from(1 << 20);
    assert!((58.0..76.0).contains(&growth), "{growth} MiB");
    for (name, expected) in [
        ("CPU use (%)", 45.0..55.0),
        ("Minor page faults (1/s)", 16384.0..24000.0),
        ("Voluntary context switches (1/s)", 195.0..700.0),
        ("Read (bytes/s)", 0.99e7..1.1e7),
        ("Written (bytes/s)", 1.99e7..2.01e7),
    ] {
        let ends = memory.iter().skip(1).map(|it| it.0);
        let areas = tracks[name]
            .iter()
            .zip(ends)
            .map(|(&(start, rate), end)| rate * (end - start) as f64 / 1e9);
        let total: f64 = areas.sum();
        assert!(expected.contains(&total), "{name} adds up to {total}");
    }

    // The kernel adds a child's bytes to those of the shell that waits for it.
    let readings = trace.rows::<Counter>().unwrap();
    let writes =
        readings.iter().filter(|it| trace.catalog.names[it.name].name.starts_with("Written"));
    let writers = BTreeSet::from_iter(writes.filter(|it| it.value > 1e6).map(|it| it.process));
    assert_eq!(writers.len(), 1);

    work.check(&format!("$LONGPOLE export {RECORDING} -f pftrace -d out"));
    let found = longpole_formats::find(&[work.path("out")]).unwrap();
    let exported = found[0].read().unwrap().trace;
    assert_eq!(self::tracks(&exported)["CPU use (%)"], tracks["CPU use (%)"]);
}

/// Each distinct reading of a GPU's gauge.
fn gauges(work: &Work) -> Vec<String> {
    let (trace, _) = work.spans(RECORDING);
    let line = |it: Counter| {
        Some(format!(
            "{} {} {}",
            trace.catalog.agents[it.agent?].index, trace.catalog.names[it.name].name, it.value
        ))
    };
    BTreeSet::from_iter(trace.rows::<Counter>().unwrap().into_iter().filter_map(line))
        .into_iter()
        .collect()
}

fn nvidias_gauges(work: &Work) {
    crate::cuda::build_on_double(work, "cupti_double", &crate::cuda::releases()[1]);
    let headers = tool("nvml/nvidia/cu13/include");
    work.check(&format!(
        "gcc -w -shared -fPIC -I{headers} $SOURCES/nvml_double.c -o libnvidia-ml.so.1"
    ));
    work.check(&format!(
        "export LD_LIBRARY_PATH=$PWD; {}",
        Work::trace_line("--resource-interval 20", "sh -c './app; sleep 0.5'")
    ));
    let expected = [
        "0 GPU clock (MHz) 1980",
        "0 GPU load (%) 87",
        "0 GPU memory clock (MHz) 2619",
        "0 GPU memory in use (bytes) 5368709120",
        "0 GPU power (W) 312.5",
    ];
    assert_eq!(gauges(work), expected);
    assert!(work.report(RECORDING).warnings().contains("the gauges of GPU 1 were not read"));
}

fn amds_gauges(work: &Work) {
    crate::ranks::need_other_hosts(work);
    crate::hip::build(work);
    work.check(
        "mkdir -p class/drm/renderD128/device/hwmon/hwmon3 && cd class/drm/renderD128/device
        echo 42 > gpu_busy_percent; echo 1048576 > mem_info_vram_used; cd hwmon/hwmon3
        echo 250000000 > power1_average; echo 1700000000 > freq1_input; echo 1600000000 > freq2_input; echo 61500 > temp2_input",
    );
    let trace = Work::trace_line("--resource-interval 20", "sh -c './known basic; sleep 0.5'");
    std::fs::write(
        work.path("job"),
        format!("mount --bind class /sys/class; export {}; {trace}", crate::hip::ON_NULL_DRIVER),
    )
    .unwrap();
    assert_eq!(work.check("unshare -rm bash -e job"), "ok\n");
    let expected = [
        "0 GPU clock (MHz) 1700",
        "0 GPU load (%) 42",
        "0 GPU memory clock (MHz) 1600",
        "0 GPU memory in use (bytes) 1048576",
        "0 GPU power (W) 250",
        "0 GPU temperature (C) 61.5",
    ];
    assert_eq!(gauges(work), expected);
}
