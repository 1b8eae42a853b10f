// Two threads take turns at a lock. With `update` twice as fast they no longer wait for it.
#include <pthread.h>

#include "work.h"

WORK(prepare) WORK(update)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *worker(void *unused) {
    for (int round = 0; round < 250; round++) {
        prepare(3000);
        pthread_mutex_lock(&mutex);
        update(4000);
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    worker(NULL);
    pthread_join(thread, NULL);
}
