// A thread sleeps on a fiber's stack that lies just below its own, and then on its own.
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { BYTES = 1 << 20 };

// Each frame is larger than a page, so that only a longer copy reaches its caller.
#define NAPPER(name) \
    __attribute__((noinline)) void name(void) { \
        volatile char room[4200] = {0}; \
        usleep(100000); \
        room[0]++; \
    }
NAPPER(nap_on_fiber)
NAPPER(nap_on_own_stack)

void fiber_root(void) { nap_on_fiber(); }

void *thread_root(void *memory) {
    ucontext_t fiber, back;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = memory, .ss_size = BYTES};
    fiber.uc_link = &back;
    makecontext(&fiber, fiber_root, 0);
    swapcontext(&back, &fiber);
    nap_on_own_stack();
    return NULL;
}

int main(void) {
    char *memory = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, memory + BYTES, BYTES);
    pthread_create(&thread, &attributes, thread_root, memory);
    return pthread_join(thread, NULL);
}
