//! What job scripts ask of the link named `rocprofv3` that only the SDK gives.

use super::{ONE, Script, VARIABLES, install};
use crate::rocprofv3::files;
use crate::support::Work;

crate::tests![each_pass_has_its_counters_under_the_ranges_name, signal_handlers_can_be_left_out];

fn run(work: &Work, script: &Script, flags: &str) -> String {
    install(work, ONE);
    script.save(work);
    work.check(&format!("{VARIABLES}; ln -sf $LONGPOLE rocprofv3; ./rocprofv3 {flags} -- ./player"))
}

fn each_pass_has_its_counters_under_the_ranges_name(work: &Work) {
    let mut script = Script::of_one_gpu();
    script.add("counter|A|SQ|").add("counter|B|SQ|");
    for (kernel, range) in [(1, "push|solver"), (2, "pop")] {
        script
            .add(range)
            .add(&format!("enter|HIP_RUNTIME_API|hipLaunchKernel|{kernel}|stream|Pv|0"));
        script.kernel(kernel, kernel.into(), "|A|4|B|8").add("exit|0");
    }
    work.check(r"printf 'pmc: A\npmc: B\n' > passes.txt; ln -s rocm lib");
    let flags = "-i passes.txt -L --rocm-root . --kernel-rename -f csv -d out -o x";
    assert!(run(work, &script, flags).contains("Counters, for --pmc\n  A\n"));
    for (pass, counter) in [(1, "\"A\",4.000000"), (2, "\"B\",8.000000")] {
        let kinds = ["agent_info", "counter_collection", "kernel_trace"];
        assert_eq!(files(work, &format!("out/pmc_{pass}")), kinds.map(|it| format!("x_{it}.csv")));
        let rows =
            format!("tail -n +2 out/pmc_{pass}/x_counter_collection.csv | cut -d, -f9,16,17");
        assert_eq!(work.check(&rows), format!("\"solver\",{counter}\n\"second()\",{counter}\n"));
    }
}

fn signal_handlers_can_be_left_out(work: &Work) {
    let mut script = Script::of_one_gpu();
    script.add("is caught|15");
    assert_eq!(run(work, &script, "--kernel-trace"), "1\nplayed\n");
    assert_eq!(run(work, &script, "--kernel-trace --disable-signal-handlers"), "0\nplayed\n");
}
