/* Lets a test program count its own calls, so that the tracer's counts have something to equal.
 * At exit each process prints "calls NAME N" to standard error. */
#include <stdio.h>

struct counter {
    const char *name;
    long calls;
    struct counter *next;
};

static struct counter *counters;

#define TRACED __attribute__((noinline, used))
#ifndef __clang__
#undef TRACED
#define TRACED __attribute__((noipa))
#endif

#define COUNT()                                                                     \
    do {                                                                            \
        static struct counter mine = {__func__, 0, 0};                              \
        if (__atomic_fetch_add(&mine.calls, 1, __ATOMIC_RELAXED) == 0)              \
            mine.next = __atomic_exchange_n(&counters, &mine, __ATOMIC_RELAXED);    \
    } while (0)

/* Keeps the call before it from becoming a jump. */
#define NOT_A_TAIL_CALL() __asm__ volatile("" ::: "memory")

__attribute__((destructor)) static void print_counts(void) {
    for (struct counter *counter = counters; counter; counter = counter->next)
        fprintf(stderr, "calls %s %ld\n", counter->name, counter->calls);
}

/* For a forked child. */
static inline void forget_counts(void) {
    for (struct counter *counter = counters; counter; counter = counter->next) counter->calls = 0;
    counters = 0;
}
