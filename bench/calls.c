/* Makes a given number of calls to tiny functions, then prints how long they took in wall-clock
 * nanoseconds and the peak resident memory in kilobytes.
 *
 * usage: calls CALLS [THREADS] */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile long sink;

/* The floor: all that a tracer must do for a call is to read the clock twice. */
#ifdef READS_CLOCK
#define READ_CLOCK() __asm__ volatile("rdtsc" ::: "rax", "rdx")
#else
#define READ_CLOCK()
#endif
#define BODY(result) { READ_CLOCK(); long value = result; READ_CLOCK(); return value; }

/* Long enough for any tracer to patch. */
__attribute__((noipa)) long leaf(long x) BODY(x * 1000003 + (x >> 7))

__attribute__((noipa)) long branch(long x) BODY(leaf(x) + leaf(x + 1) + leaf(x + 2))

static void *run(void *calls) {
    long sum = 0;
    for (long i = 0; i < (long)calls / 4; i++) sum += branch(i & 0xffff);
    sink = sum;
    return NULL;
}

int main(int argc, char **argv) {
    long calls = argc > 1 ? atol(argv[1]) : 10000000, threads = argc > 2 ? atol(argv[2]) : 1, peak = 0;
    pthread_t others[threads];
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 1; i < threads; i++) pthread_create(&others[i], NULL, run, (void *)(calls / threads));
    run((void *)(calls / threads));
    for (long i = 1; i < threads; i++) pthread_join(others[i], NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);

    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak);
    printf("%ld %ld\n", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec, peak);
    return 0;
}
