// Throws through traced frames: with destructors, rethrows, threads and pthread_exit.
#include <pthread.h>
#include <unistd.h>
#include <stdexcept>
#include <thread>
#include "counted.h"

static long destroyed;
TRACED void destroy() { COUNT(); __atomic_fetch_add(&destroyed, 1, __ATOMIC_RELAXED); }
struct Guard { ~Guard() { destroy(); } };

TRACED int thrower(int n) { COUNT(); if (n % 3 == 0) throw std::runtime_error("three"); return n; }

TRACED int descend(int depth, int n) {
    COUNT();
    Guard guard;
    return 1 + (depth ? descend(depth - 1, n) : thrower(n));
}

TRACED int rethrower(int n) {
    COUNT();
    try { return descend(n % 7, n); } catch (...) { if (n % 2) throw; return -1; }
}

TRACED long catcher() {
    COUNT();
    long sum = 0;
    for (int n = 0; n < 2000; n++) {
        try { sum += rethrower(n); } catch (const std::exception &error) { sum += error.what()[0]; }
    }
    return sum;
}

TRACED void quick_throw() { COUNT(); throw 1; }

// The sleep is this function's own time, though no traced call comes between it and the throw.
TRACED void catch_then_sleep() {
    COUNT();
    try { quick_throw(); } catch (int) {}
    usleep(200000);
    NOT_A_TAIL_CALL();
}

#ifndef NO_THREAD_EXIT
TRACED void leave_thread() { COUNT(); Guard guard; pthread_exit(nullptr); }
TRACED void *leaver(void *) { COUNT(); Guard guard; leave_thread(); return nullptr; }
#endif

int main() {
    long theirs = 0;
    std::thread other([&] { theirs = catcher(); });
    long ours = catcher();
    other.join();
    catch_then_sleep();
#ifndef NO_THREAD_EXIT
    pthread_t thread;
    pthread_create(&thread, nullptr, leaver, nullptr);
    pthread_join(thread, nullptr);
#endif
    printf("%ld %ld %ld\n", ours, theirs, destroyed);
}
