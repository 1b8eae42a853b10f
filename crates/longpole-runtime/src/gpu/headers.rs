//! Finds structs in a vendor's generated C header, which has no comments or macros inside them.

/// The members of `struct { … } name;`, as [`super::signatures::parameters`] takes them. `None` if
/// there is no such struct, or it has another inside.
pub fn members<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let before = &header[..header.find(&format!("}} {name};"))?];
    before.rsplit_once('{').map(|(_, members)| members).filter(|members| !members.contains('}'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::gpu::signatures;

    #[test]
    fn only_a_flat_struct_of_that_very_name_is_found() {
        let header = "typedef struct a { int x; } copy_async;\nstruct { char *y; } copy;\n\
            struct { struct { int z; } inner; int late; } outer;";
        assert_eq!(members(header, "copy"), Some(" char *y; "));
        assert_eq!(members(header, "copy_async"), Some(" int x; "));
        assert_eq!((members(header, "outer"), members(header, "opy")), (None, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn parameters_of_any_text_never_overlap(header in "(int|char|dim3|é|x|[ *;{}]| x;|\\} s;){0,40}") {
            let found = signatures::parameters(members(&header, "s").unwrap_or(&header), |_| None);
            for pair in found.windows(2) {
                let size = pair[0].kind.size_and_alignment().0 as u32;
                prop_assert!(pair[0].offset + size <= pair[1].offset);
            }
        }
    }
}
