// A producer and a consumer, with a short queue between them. The arguments are the microseconds
// that each takes for an item.
#include <pthread.h>

#include "work.h"

WORK(produce) WORK(consume)

enum { ITEMS = 400, CAPACITY = 4 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int queued;

static void change_queue(int by) {
    pthread_mutex_lock(&mutex);
    while (queued + by < 0 || queued + by > CAPACITY) pthread_cond_wait(&changed, &mutex);
    queued += by;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
}

static void *consumer(void *microseconds) {
    for (int item = 0; item < ITEMS; item++) change_queue(-1), consume(atol(microseconds));
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    pthread_t thread;
    pthread_create(&thread, NULL, consumer, arguments[2]);
    for (int item = 0; item < ITEMS; item++) produce(atol(arguments[1])), change_queue(1);
    pthread_join(thread, NULL);
}
