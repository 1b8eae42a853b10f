//! Tells the `longpole` crate where this source is, so that it can build the injected library.

fn main() {
    println!("cargo::metadata=source={}/src", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
