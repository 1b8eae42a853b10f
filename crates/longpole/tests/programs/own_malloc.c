/* Has its own malloc, which the runtime must never call, and looks at what it inherited. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include "counted.h"

static _Alignas(16) char heap[1 << 20];
static size_t used;
static long allocations;

TRACED void *malloc(size_t bytes) {
    COUNT();
    __atomic_fetch_add(&allocations, 1, __ATOMIC_RELAXED);
    return heap + __atomic_fetch_add(&used, (bytes + 31) & -16, __ATOMIC_RELAXED);
}
void *calloc(size_t count, size_t bytes) { return malloc(count * bytes); }
void *realloc(void *old, size_t bytes) { return old ? memmove(malloc(bytes), old, bytes) : malloc(bytes); }
void free(void *block) {}

static void *run(void *unused) { return malloc(1); }

int main(int argc, char **argv) {
    pthread_t thread;
    sigset_t blocked;
    pthread_create(&thread, NULL, run, NULL);
    pthread_join(thread, NULL);
    printf("%ld allocations\n", allocations);
    for (int i = 1; i < argc; i++) printf("[%s]\n", argv[i]);
    for (int descriptor = 0; descriptor < 64; descriptor++) putchar(fcntl(descriptor, F_GETFD) < 0 ? '.' : 'o');
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        printf(" %d%d", sigismember(&blocked, signal), action.sa_handler == SIG_DFL ? 0 : action.sa_handler == SIG_IGN ? 1 : 2);
    }
}
