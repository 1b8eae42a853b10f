// Spends 60%, 30% and 10% of its CPU time in three functions that have the same loop.
// Usage: split [ROUNDS [THREADS]]. A round takes some milliseconds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

// It varies, since rounds of one length could keep step with the sampling.
static __thread long steps;

#define WORKER(name, tenths)                                                    \
    __attribute__((noipa, aligned(64))) unsigned long name(unsigned long x) {   \
        for (long i = 0; i < tenths * steps; i++) x = (x ^ x >> 29) * 31 + i;   \
        return x;                                                               \
    }

WORKER(sixty, 6)
WORKER(thirty, 3)
WORKER(ten, 1)

// Has 40% inclusive time, and none of its own.
__attribute__((noipa)) unsigned long forty(unsigned long x) { return ten(thirty(x)) + 1; }

static long rounds;

__attribute__((noipa)) void *all(void *seed) {
    unsigned long x = (unsigned long)seed;
    for (long round = 0; round < rounds; round++) steps = 200000 + x % 400000, x = forty(sixty(x));
    return (void *)x;
}

int main(int argc, char **argv) {
    rounds = argc > 1 ? atol(argv[1]) : 300;
    int others = argc > 2 ? atoi(argv[2]) - 1 : 0;
    pthread_t threads[others + 1];
    for (int i = 0; i < others; i++) pthread_create(&threads[i], NULL, all, NULL);
    printf("%p\n", all(NULL));
    for (int i = 0; i < others; i++) pthread_join(threads[i], NULL);
}
