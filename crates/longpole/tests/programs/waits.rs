//! Rust's locks and channels, each of which blocks in a futex. The path runs through four naps.

use std::sync::{Barrier, Condvar, Mutex, mpsc};
use std::thread;
use std::time::Duration;

fn main() {
    let (mutex, ready, barrier) = (Mutex::new(false), Condvar::new(), Barrier::new(2));
    let (sender, receiver) = mpsc::channel();
    let nap = || thread::sleep(Duration::from_millis(100));
    thread::scope(|scope| {
        scope.spawn(|| {
            let held = mutex.lock();
            nap();
            barrier.wait();
            nap();
            drop(held);
            nap();
            *mutex.lock().unwrap() = true;
            ready.notify_one();
            nap();
            sender.send(7).unwrap();
        });
        barrier.wait();
        drop(ready.wait_while(mutex.lock().unwrap(), |is_set| !*is_set));
        println!("{}", receiver.recv().unwrap());
    });
}
