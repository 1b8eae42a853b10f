// A library whose constructor makes a thread, and with -DMAIN a program that joins it.
#include <pthread.h>
#include <unistd.h>

#ifdef MAIN
extern pthread_t early_thread;

int main(void) { return pthread_join(early_thread, NULL); }
#else
pthread_t early_thread;

static void *nap(void *unused) {
    usleep(20000);
    return NULL;
}

__attribute__((constructor)) static void begin(void) { pthread_create(&early_thread, NULL, nap, NULL); }
#endif
