//! Panics through traced frames, caught in place and at a thread's edge.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static DROPS: AtomicU64 = AtomicU64::new(0);
static DESCENTS: AtomicU64 = AtomicU64::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPS.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn descend(depth: u64, fail: bool) -> u64 {
    DESCENTS.fetch_add(1, Relaxed);
    let _guard = Guard;
    assert!(depth > 0 || !fail, "as planned");
    if depth == 0 { 1 } else { black_box(descend(depth - 1, fail)) + 1 }
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let sum: u64 = (0..1000).map(|n| std::panic::catch_unwind(|| descend(n % 9, n % 4 == 0)).unwrap_or(100)).sum();
    let failed = std::thread::spawn(|| descend(black_box(5), black_box(true))).join().is_err();
    println!("{sum} {failed} {}", DROPS.load(Relaxed));
    eprintln!("calls panics::descend {}", DESCENTS.load(Relaxed) + 3);
    descend(black_box(2), black_box(true));
}
