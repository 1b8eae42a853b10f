/* Signals at 10 kHz into code that does little but be traced. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include "counted.h"

static volatile long handled;
static int jumping;
static sigjmp_buf restart;

TRACED long leaf(long x) { COUNT(); return x * 3 + 1; }
TRACED long branch(long x) { COUNT(); return leaf(x) ^ leaf(x + 1); }
TRACED void in_handler(void) { COUNT(); }

TRACED void handler(int signal) {
    COUNT();
    /* Now and then, enough to fill a chunk while an event may be half written. */
    for (int i = handled++ % 64 ? 2 : 1200; i; i--) in_handler();
    if (jumping) siglongjmp(restart, 1);
}

int main(int argc, char **argv) {
    static volatile long sum, step;
    char own_stack[1 << 16];
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    if (!strcmp(argv[1], "altstack")) sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
    jumping = !strcmp(argv[1], "jumping");
    sigaction(SIGALRM, &action, NULL);
    if (!sigsetjmp(restart, 1)) setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (; step < 2000000; step++) sum += branch(step);
    while (handled < 2000) branch(0);
    signal(SIGALRM, SIG_IGN);
    printf("%ld\n", jumping ? step : sum);
}
