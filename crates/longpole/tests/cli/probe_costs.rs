//! The measured cost of tracing a call.

use longpole_trace::ProbeCost;

use crate::support::{RECORDING, Work};

crate::tests![each_process_has_one_cost_and_no_trace_of_measuring_it];

fn each_process_has_one_cost_and_no_trace_of_measuring_it(work: &Work) {
    const PROGRAM: &str = "#include <unistd.h>\n#include <sys/wait.h>\n\
        int main(int argc, char **argv) {\n\
            if (argc > 1) return 0;\n\
            if (!fork()) _exit(0);\n\
            if (!fork()) execl(argv[0], argv[0], \"again\", NULL);\n\
            while (wait(NULL) > 0);\n\
        }";
    std::fs::write(work.path("app.c"), PROGRAM).unwrap();
    work.build("gcc", "app.c");
    for clock in ["", "--clock system"] {
        let flags = format!("{clock} --function-include '^main$'");
        let (_, report) = work.trace_unchanged(&flags, "./app");
        assert_eq!(report.counts("FUNCTION"), [("main", 2)].into());
        let mut costs: Vec<ProbeCost> = work.spans(RECORDING).0.rows().unwrap();
        costs.sort_by_key(|cost| cost.process);
        assert_eq!(costs.iter().map(|cost| cost.process.0).collect::<Vec<_>>(), [0, 1, 2]);
        for ProbeCost { inside_ns, outside_ns, .. } in &costs {
            assert!([inside_ns, outside_ns].iter().all(|ns| (0.5..20_000.0).contains(*ns)));
        }
        // The child that does not execute inherits its figure. Either child may be seen first.
        let is_inherited =
            |cost: &ProbeCost| (costs[0].inside_ns / cost.inside_ns - 1.0).abs() < 0.01;
        assert!(costs[1..].iter().any(is_inherited));
    }
    work.trace("", "./app");
    assert!(work.spans(RECORDING).0.rows::<ProbeCost>().unwrap().is_empty());
}
