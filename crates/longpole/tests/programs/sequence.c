// Two threads call `even` or `odd` in an order that never repeats, so a lost or doubled call shows.
// The file `progress` has the number of rounds that each has finished.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROUNDS = 100000 };
static volatile long *progress;

__attribute__((noipa)) long even(long x) { return x * 1000003 + (x >> 7); }
__attribute__((noipa)) long odd(long x) { return x * 1000033 + (x >> 9); }
__attribute__((noipa)) long round_of(long i) { return 1 + (__builtin_parityl(i) ? odd(i) : even(i)); }

static void *run(void *thread) {
    for (long i = 0; i < ROUNDS; i++) {
        round_of(i);
        progress[(long)thread] = i + 1;
        if (i % 4096 == 0) usleep(500);
    }
    return NULL;
}

int main(void) {
    int file = open("progress", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (ftruncate(file, 2 * sizeof(long))) return 1;
    progress = mmap(NULL, 2 * sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    printf("ready %d\n", getpid());
    fflush(stdout);
    pthread_t other;
    pthread_create(&other, NULL, run, (void *)1);
    run(NULL);
    return pthread_join(other, NULL);
}
