/* Regions as GCC began and ended them before 4.9: 2 of 3 threads, with 1 barrier inside. */
#include <stdbool.h>
#include <stdio.h>

void GOMP_parallel_start(void (*)(void *), void *, unsigned);
void GOMP_parallel_loop_dynamic_start(void (*)(void *), void *, unsigned, long, long, long, long);
bool GOMP_loop_dynamic_next(long *, long *);
void GOMP_loop_end_nowait(void), GOMP_parallel_end(void), GOMP_barrier(void);

static void body(void *sum) {
    GOMP_barrier();
    __atomic_add_fetch((long *)sum, 1, __ATOMIC_SEQ_CST);
}

static void loop(void *sum) {
    for (long from, to; GOMP_loop_dynamic_next(&from, &to);)
        __atomic_add_fetch((long *)sum, from * to, __ATOMIC_SEQ_CST);
    GOMP_loop_end_nowait();
}

int main(void) {
    long sum = 0;
    GOMP_parallel_start(body, &sum, 3);
    body(&sum);
    GOMP_parallel_end();
    GOMP_parallel_loop_dynamic_start(loop, &sum, 3, 0, 100, 1, 7);
    loop(&sum);
    GOMP_parallel_end();
    printf("%ld\n", sum);
    return 0;
}
