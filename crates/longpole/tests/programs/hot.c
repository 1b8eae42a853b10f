/* Nearly all calls are of two tiny functions, and `step` takes 100 µs or more. */
#include <pthread.h>
#include "counted.h"

TRACED long tiny(long x) { return x * 3 + 1; }
TRACED long small(long x) { long y = tiny(x) ^ tiny(x >> 3); NOT_A_TAIL_CALL(); return y; }
TRACED long step(long x) { COUNT(); for (int i = 0; i < 50000; i++) x += small(x); return x; }
TRACED void *run(void *x) { COUNT(); for (int i = 0; i < 500; i++) x = (void *)step((long)x); return x; }

int main(void) {
    pthread_t other;
    void *result;
    pthread_create(&other, NULL, run, (void *)1);
    printf("%p ", run((void *)2));
    pthread_join(other, &result);
    printf("%p\n", result);
}
