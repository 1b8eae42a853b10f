/* Fibers that finish out of order, change threads, and share one stack by copying it. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include "counted.h"

enum { FIBERS = 50, STACK = 1 << 16 };

static struct fiber {
    ucontext_t context;
    char *saved;
    int done;
} fibers[FIBERS], *current;
static ucontext_t scheduler;
static char shared_stack[STACK];
static long sum;

TRACED void yield(void) { COUNT(); swapcontext(&current->context, &scheduler); NOT_A_TAIL_CALL(); }
TRACED void work(int n) { COUNT(); sum = sum * 31 % 1000003 + n; }

TRACED void descend(int depth) {
    COUNT();
    work(depth);
    yield();
    if (depth) descend(depth - 1);
    yield();
    work(-depth);
    NOT_A_TAIL_CALL();
}

TRACED void body(int index) { COUNT(); descend(index * 7 % 11); current->done = 1; }

TRACED void resume(struct fiber *fiber) {
    COUNT();
    current = fiber;
    if (fiber->saved) memcpy(shared_stack, fiber->saved, STACK);
    swapcontext(&scheduler, &fiber->context);
    if (fiber->saved) memcpy(fiber->saved, shared_stack, STACK);
}

TRACED void *round_robin(void *unused) {
    COUNT();
    long alive = 0;
    for (int i = 0; i < FIBERS; i++)
        if (!fibers[i].done) resume(&fibers[i]), alive++;
    return (void *)alive;
}

int main(int argc, char **argv) {
    int copying = !strcmp(argv[1], "copying"), migrating = !strcmp(argv[1], "migrating");
    for (int i = 0; i < FIBERS; i++) {
        ucontext_t *context = &fibers[i].context;
        getcontext(context);
        context->uc_stack = (stack_t){.ss_sp = copying ? shared_stack : malloc(STACK), .ss_size = STACK};
        context->uc_link = &scheduler;
        makecontext(context, (void (*)(void))body, 1, i);
        if (copying) fibers[i].saved = memcpy(malloc(STACK), shared_stack, STACK);
    }
    for (void *alive = fibers; alive;) {
        pthread_t thread;
        if (!migrating) alive = round_robin(NULL);
        else pthread_create(&thread, NULL, round_robin, NULL), pthread_join(thread, &alive);
    }
    printf("%ld\n", sum);
}
