//! `longpole diff`.

use serde_json::{Value, json};

use crate::support::{Work, messages, real_trace};

crate::tests![
    one_function_among_a_hundred,
    a_gate_does_not_pass_for_lack_of_data,
    across_vendors,
    a_trace_does_not_differ_from_its_export
];

fn diff(work: &Work, inputs: &str) -> Value {
    let diff: Value =
        serde_json::from_str(&work.check(&format!("$LONGPOLE diff {inputs} --format json")))
            .unwrap();
    let rows = ["changes", "unchanged"].into_iter().flat_map(|key| diff[key].as_array().unwrap());
    let [before, after] =
        ["elapsed_before_ns", "elapsed_after_ns"].map(|key| diff[key].as_i64().unwrap());
    assert_eq!(rows.map(|row| row["effect_ns"].as_i64().unwrap()).sum::<i64>(), after - before);
    diff
}

fn changes(diff: &Value, keys: &[&str]) -> Value {
    diff["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| keys.iter().map(|key| row[key].clone()).collect::<Value>())
        .collect()
}

fn one_function_among_a_hundred(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/hundred.c");
    for (name, argument) in [("a", ""), ("again", ""), ("slow", "37")] {
        work.check(&format!("$LONGPOLE trace -q --function-trace -o {name} -- ./app {argument}"));
    }
    assert_eq!(changes(&diff(work, "a.longpole again.longpole"), &["name"]), json!([]));
    let planted = diff(work, "a.longpole slow.longpole");
    assert_eq!(
        changes(&planted, &["name", "verdict", "calls_after"]),
        json!([["f37", "slower", 100]])
    );
    assert!((6.0..14.0).contains(&planted["changes"][0]["change_percent"].as_f64().unwrap()));
    assert_eq!(
        changes(&diff(work, "slow.longpole a.longpole"), &["name", "verdict"]),
        json!([["f37", "faster"]])
    );
    let gate = |limit| {
        work.run(&format!(
            "$LONGPOLE diff a.longpole slow.longpole --fail-on name --fail-above {limit}"
        ))
    };
    assert!(
        gate(20).status.success()
            && gate(5).status.code() == Some(1)
            && messages(&gate(5)).contains("f37")
    );
}

fn a_gate_does_not_pass_for_lack_of_data(work: &Work) {
    work.run(
        "$LONGPOLE trace -q -o a -- sleep 0.2; $LONGPOLE trace -q -o b -- sh -c 'kill -SEGV $$'",
    );
    for (arguments, message) in
        [("b.longpole", "failed in b.longpole"), ("a.longpole --fail-on memory", "no agent")]
    {
        let output = work.run(&format!("$LONGPOLE diff a.longpole {arguments} --fail-above 5"));
        assert!(
            output.status.code() == Some(1) && messages(&output).contains(message),
            "{}",
            messages(&output)
        );
    }
    write_steps(work, "a.json", "cuda", &[("old", 1, 100)]);
    write_steps(work, "b.json", "cuda", &[("old", 1, 100), ("new", 2, 900)]);
    assert!(
        messages(&work.run("$LONGPOLE diff a.json b.json --fail-on name --fail-above 50"))
            .contains("new, which is new")
    );
}

/// Twenty steps, in each of which a thread launches kernels of these microseconds and waits for them.
fn write_steps(work: &Work, file: &str, api: &str, kernels: &[(&str, i64, i64)]) {
    let (mut events, mut now, mut id) = (Vec::new(), 1000, 0);
    let mut add = |category, name: &str, tid, start, length, id| {
        let (pid, arguments) = if category == "kernel" {
            (0, json!({"correlation": id, "device": 0, "stream": tid}))
        } else {
            (9, json!({"correlation": id}))
        };
        events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": arguments}));
    };
    for _ in 0..20 {
        let mut end = 0;
        for &(name, stream, length) in kernels {
            add("cuda_runtime", &format!("{api}LaunchKernel"), 9, now, 5, id);
            add("kernel", name, stream, now + 5, length, id);
            (end, now, id) = (end.max(now + 5 + length), now + 5, id + 1);
        }
        add("cuda_runtime", &format!("{api}DeviceSynchronize"), 9, now, end + 1 - now, id);
        (now, id) = (end + 1, id + 1);
    }
    std::fs::write(work.path(file), json!({"schemaVersion": 1, "traceEvents": events}).to_string())
        .unwrap();
}

fn across_vendors(work: &Work) {
    write_steps(
        work,
        "a.json",
        "cuda",
        &[("void gemm<float>(float*, int)", 1, 1000), ("=norm", 2, 100), ("same", 3, 50)],
    );
    write_steps(
        work,
        "b.json",
        "hip",
        &[("gemm<float>(float *, int)", 1, 1200), ("=norm", 2, 500), ("same", 3, 50)],
    );
    // The second has grown by more, but is off the path.
    let expected =
        json!([["gemm<float>(float *, int)", "slower", 4_000_000], ["=norm", "slower", 0]]);
    assert_eq!(changes(&diff(work, "a.json b.json"), &["name", "verdict", "effect_ns"]), expected);
    assert!(
        work.check("$LONGPOLE diff a.json b.json --format csv")
            .contains("\n'=norm,KERNEL_DISPATCH,slower,0,")
    );
    for (flags, status) in [
        ("a.json b.json --fail-above 19", 1),
        ("a.json b.json --fail-above 20", 0),
        ("b.json a.json --fail-above 0", 0),
        ("a.json none.json", 1),
        ("a.json", 2),
    ] {
        assert_eq!(
            work.run(&format!("$LONGPOLE diff {flags}")).status.code(),
            Some(status),
            "{flags}"
        );
    }

    crate::constructed::write_run(work, "small", 7, 0);
    work.check("cp -r small large && sed -i 's/,1000,\"0x/,1500,\"0x/' large/*allocation*");
    let memory = diff(work, "small large")["memory"].clone();
    assert_eq!(
        memory[0]["peak_after_bytes"].as_i64().unwrap()
            - memory[0]["peak_before_bytes"].as_i64().unwrap(),
        500
    );
    assert_eq!(
        work.run("$LONGPOLE diff small large --fail-above 10 --fail-on time,memory").status.code(),
        Some(1)
    );
}

fn a_trace_does_not_differ_from_its_export(work: &Work) {
    for name in ["kineto-rocm-minitoy", "v3-csv-markers-alloc", "nsys-two-gpus"] {
        work.check(&format!("$LONGPOLE export {} -f rocpd -o out", real_trace(name)));
        assert_eq!(
            changes(&diff(work, &format!("{} out_results.db", real_trace(name))), &["name"]),
            json!([]),
            "{name}"
        );
    }
}
