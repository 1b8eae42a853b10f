//! Tells the `longpole` crate where this source is, so that it can build the injected library.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
    println!("cargo::metadata=source={folder}/src");
    println!("cargo::rerun-if-changed=build.rs");
}
