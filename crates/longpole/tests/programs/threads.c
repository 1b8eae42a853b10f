/* usage: threads TOTAL AT_ONCE [CALLS_TOGETHER]. Each thread makes a few calls, some of them from a TLS destructor. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include "counted.h"

static pthread_barrier_t all_alive;
static pthread_key_t key;
static long sum, calls_together;

TRACED void work(long n) { COUNT(); __atomic_fetch_add(&sum, n, __ATOMIC_RELAXED); }
TRACED void clean_up(void *value) { COUNT(); work(1); }

TRACED void *run(void *index) {
    COUNT();
    pthread_setname_np(pthread_self(), "worker");
    pthread_setspecific(key, &key);
    for (int i = (long)index % 10 ? 3 : 200; i; i--) work((long)index);
    pthread_barrier_wait(&all_alive);
    for (long i = 0; i < calls_together; i++) work(2);
    return NULL;
}

int main(int argc, char **argv) {
    long total = atol(argv[1]), at_once = atol(argv[2]);
    calls_together = argc > 3 ? atol(argv[3]) : 1;
    pthread_t *threads = calloc(at_once, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_key_create(&key, clean_up);
    pthread_barrier_init(&all_alive, NULL, at_once);
    for (long first = 0; first < total; first += at_once) {
        for (long i = 0; i < at_once; i++)
            if (pthread_create(&threads[i], &small, run, (void *)(first + i))) return 1;
        for (long i = 0; i < at_once; i++) pthread_join(threads[i], NULL);
    }
    printf("%ld\n", sum);
}
