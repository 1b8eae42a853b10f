#![no_main]

libfuzzer_sys::fuzz_target!(init: longpole::fuzzing::begin(), |input: &[u8]| longpole::fuzzing::formulas(input));
