// Each round starts two threads and joins them. `bulk` has the most time and is off the critical
// path. With `mesh` twice as fast, the path moves to it.
#include <pthread.h>

#include "work.h"

WORK(mesh) WORK(smooth) WORK(bulk) WORK(merge)

static void *first(void *unused) { return mesh(32000), smooth(28000), unused; }
static void *second(void *unused) { return bulk(50000), unused; }

int main(void) {
    for (int round = 0; round < 25; round++) {
        pthread_t threads[2];
        pthread_create(&threads[0], NULL, first, NULL);
        pthread_create(&threads[1], NULL, second, NULL);
        for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
        merge(15000);
    }
}
