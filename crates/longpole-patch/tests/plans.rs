//! Plans for real files. That patched programs still work is tested in the `longpole` crate.

use longpole_patch::{Embedded, Wish, plan, rewrite};
use longpole_spool::plan::Plan;
use longpole_spool::wire::Wire;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Returns how many edits there are.
fn check_plan(bytes: &[u8]) -> usize {
    let mut plan = Plan::decode(&mut &bytes[..]).unwrap();
    plan.edits.sort_by_key(|edit| edit.address);
    assert!(plan.edits.iter().all(|edit| edit.old.len() == edit.new.len()));
    assert!(
        plan.edits
            .array_windows()
            .all(|[a, b]| a.address + a.moved_bytes.max(a.new.len() as u32) <= b.address),
        "edits overlap"
    );
    assert!(
        plan.displacements
            .iter()
            .chain(&plan.tags)
            .all(|&offset| offset as usize + 4 <= plan.thunks.len())
    );
    plan.edits.len()
}

#[test]
fn only_the_chosen_functions_are_patched() {
    let file = std::fs::read("/proc/self/exe").unwrap();
    let everything = plan(&file, None, true, |_| Wish::Trace).unwrap();
    assert!(check_plan(&everything.plan) > 1000);
    let only_main =
        plan(
            &file,
            None,
            false,
            |it| if it.symbol == b"main" { Wish::Trace } else { Wish::Ignore },
        )
        .unwrap();
    assert!(only_main.functions.len() == 1 && (1..=2).contains(&check_plan(&only_main.plan)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_an_error_or_a_sound_plan(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..200)) {
        let mut file = std::fs::read("/bin/true").unwrap();
        let length = file.len();
        changes.into_iter().for_each(|(place, byte)| file[place.index(length)] = byte);
        if let Ok(planned) = plan(&file, None, true, |_| Wish::Trace) {
            check_plan(&planned.plan);
        }
        let _ = rewrite(&file, "/bin".as_ref(), &Embedded { recorder: b"/r", launch: b"l", selection: b"s" });
    }
}
