//! `instrument -p`. `busy.c` checks its own results.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};

use rustix::process::Signal;

use super::{INSTRUMENT, function_counts};
use crate::support::{MILLISECOND, RECORDING, Running, Work, messages, send};

crate::tests![
    a_hundred_rounds_leave_it_right,
    it_ends_with_ctrl_c_a_kill_or_the_process,
    a_blocked_write_goes_on_and_an_exec_is_noticed,
    refusals
];

fn start(work: &Work, arguments: &str) -> Running {
    work.build("gcc", "-O2 -pthread $SOURCES/busy.c");
    Running::of(work.command(&format!("exec nice -n 19 ./app {arguments}")))
}

/// The program's code, as it is in memory.
fn code(pid: u32) -> Vec<u8> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains(" r-xp ") && line.ends_with("/app")).unwrap();
    let mut ends = line.split(['-', ' ']).map(|digits| u64::from_str_radix(digits, 16).unwrap());
    let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
    let mut bytes = vec![0; (end - start) as usize];
    std::fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut bytes, start)
        .unwrap();
    bytes
}

fn attach(work: &Work, pid: u32) -> Child {
    let mut longpole = work
        .command(&format!("exec {INSTRUMENT} -p {pid}"))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(longpole.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("attached"), "{line}");
    std::thread::sleep(std::time::Duration::from_millis(200));
    longpole
}

fn a_hundred_rounds_leave_it_right(work: &Work) {
    for arguments in ["", "busy"] {
        let mut running = start(work, arguments);
        let (pid, before) = (running.program, code(running.program));
        for round in 0..50 {
            let flags = ["", "-l", "--overhead 1", "-E '^same$' --cstdlib"][round % 4];
            let record = |duration| {
                work.check(&format!("{INSTRUMENT} -q -p {pid} --duration {duration} {flags}"));
                assert!(code(pid) == before, "round {round}");
                function_counts(work, RECORDING)
            };
            // Beside other tests, so nice a program may get no turn in a short time.
            let counts = Some(record("50ms"))
                .filter(|counts| counts.contains_key("mix"))
                .unwrap_or_else(|| record("2s"));
            assert!(
                counts["mix"] > 0 && counts.contains_key("same") != flags.contains("-E"),
                "{round}: {counts:?}"
            );
        }
        assert_eq!(running.release(), "wrong 0\n");
    }
}

fn it_ends_with_ctrl_c_a_kill_or_the_process(work: &Work) {
    let mut running = start(work, "");
    let (pid, before) = (running.program, code(running.program));
    let mut killed = attach(work, pid);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(function_counts(work, RECORDING)["mix"] > 0 && code(pid) != before);

    let mut longpole = attach(work, pid);
    let second = work.run(&format!("$LONGPOLE instrument -p {pid}"));
    assert!(messages(&second).contains("being recorded already"), "{}", messages(&second));
    send(longpole.id(), Signal::INT);
    assert!(longpole.wait().unwrap().success() && code(pid) == before);
    let report = work.report(RECORDING);
    assert_eq!((report.cut_short(), report.lost()), (vec![false], 0));
    assert!(
        report.0["elapsed_ns"].as_u64() > Some(200 * MILLISECOND)
            && report.list("processes")[0]["command"] == "./app"
    );
    // Each thread may have been in the middle of an iteration at either end.
    assert!(
        report.function_calls("mix") > 100
            && report.function_calls("mix").abs_diff(report.function_calls("scale")) <= 16
    );

    let mut longpole = attach(work, pid);
    assert_eq!(running.release(), "wrong 0\n");
    assert!(longpole.wait().unwrap().success());
    assert_eq!(work.report(RECORDING).cut_short(), [false]);
}

fn a_blocked_write_goes_on_and_an_exec_is_noticed(work: &Work) {
    let source = r#"int main(void) { static char bytes[1 << 20]; prctl(0x59616d61, -1L); dprintf(1, "ready %d\n", getpid());
        if (write(1, bytes, sizeof bytes) == sizeof bytes) execlp("cat", "cat", 0L); }"#;
    std::fs::write(work.path("main.c"), source).unwrap();
    work.build("gcc", "-w -include stdio.h -include unistd.h -include sys/prctl.h main.c");
    let mut running = Running::of(work.command("exec ./app"));
    work.check(&format!(
        "for round in 1 2; do {INSTRUMENT} -p {} --duration 50ms; done",
        running.program
    ));
    let mut longpole = attach(work, running.program);
    running.output.read_exact(&mut vec![0; 1 << 20]).unwrap();
    let said = std::io::read_to_string(longpole.stderr.take().unwrap()).unwrap();
    assert!(longpole.wait().unwrap().success(), "{said}");
    assert!(work.report(RECORDING).warnings().contains("turned into another program"), "{said}");
    assert_eq!(running.release(), "");
}

fn refusals(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/busy.c");
    let mut traced = work.start("", "nice -n 19 ./app");
    work.check("mkdir static; gcc -O2 -static -pthread $SOURCES/busy.c -o static/app");
    let mut fixed = Running::of(work.command("exec nice -n 19 static/app"));
    for (flags, status, message) in [
        (format!("-p {}", traced.program), 1, "started under longpole"),
        (format!("-p {}", fixed.program), 1, "statically linked"),
        ("-p 4194305".into(), 1, "process 4194305: there is no such process"),
        ("-p 1 --python".into(), 2, "--python does not work with --pid"),
        ("--duration 1s -- ./app".into(), 2, "--pid"),
    ] {
        let output = work.run(&format!("$LONGPOLE instrument --recording other.longpole {flags}"));
        assert!(
            output.status.code() == Some(status) && messages(&output).contains(message),
            "{flags}: {}",
            messages(&output)
        );
    }
    assert!(!work.path("other.longpole").exists());
    assert_eq!([traced.release(), fixed.release()], ["wrong 0\n"; 2]);
}
