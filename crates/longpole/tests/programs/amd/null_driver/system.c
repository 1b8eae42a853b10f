/* Settings, the clock, locks and threads. */
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include "driver.h"

long setting(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? atol(text) : otherwise;
}

int gpu_count(void) { return setting("NULL_DRIVER_GPUS", 1) == 2 ? 2 : 1; }

/* The GPUs count on the clock that HSA converts their times to, so that the conversion is exact. */
uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return (uint64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

void sleep_while(uint32_t *word, uint32_t value, uint64_t most_ns) {
    NEXT(syscall)(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &(struct timespec){most_ns / NS_PER_SECOND, most_ns % NS_PER_SECOND});
}

void wake_all(uint32_t *word) { NEXT(syscall)(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX); }

enum { FREE, HELD, WANTED };

void lock(uint32_t *mutex) {
    if (__sync_bool_compare_and_swap(mutex, FREE, HELD)) return;
    while (__atomic_exchange_n(mutex, WANTED, __ATOMIC_ACQUIRE) != FREE) sleep_while(mutex, WANTED, NS_PER_SECOND);
}

void unlock(uint32_t *mutex) {
    if (__atomic_exchange_n(mutex, FREE, __ATOMIC_RELEASE) == WANTED) wake_all(mutex);
}

void start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    NEXT(pthread_sigmask)(SIG_SETMASK, &all, &before);
    if (NEXT(pthread_create)(&thread, NULL, run, argument)) abort();
    NEXT(pthread_sigmask)(SIG_SETMASK, &before, NULL);
}
