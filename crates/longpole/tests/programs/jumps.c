/* longjmp out of deep calls, a million times, and an endless circle of tail calls. */
#include <setjmp.h>
#include <unistd.h>
#include "counted.h"

static jmp_buf target;

TRACED void dive(int depth) {
    COUNT();
    if (depth == 0) longjmp(target, 1);
    if (depth > 0) dive(depth - 1);
    NOT_A_TAIL_CALL();
}

TRACED int attempt(int depth) {
    COUNT();
    if (setjmp(target)) return depth;
    dive(depth);
    return -1;
}

TRACED void quick_jump(void) { COUNT(); longjmp(target, 1); }

TRACED void jump_then_sleep(void) {
    COUNT();
    if (!setjmp(target)) quick_jump();
    usleep(200000);
    NOT_A_TAIL_CALL();
}

long pong(long n);
TRACED long ping(long n) { COUNT(); return n ? pong(n - 1) : 1; }
TRACED long pong(long n) { COUNT(); return n ? ping(n - 1) : 2; }

int main(void) {
    long sum = 0;
    for (int i = 0; i < 100000; i++) sum += attempt(i % 5);
    jump_then_sleep();
    printf("%ld %ld\n", sum, ping(1000001));
}
