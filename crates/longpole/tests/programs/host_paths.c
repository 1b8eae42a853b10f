// In each scene the run waits for `first` and then for `second`, and never for `aside`.
// The three take a fixed time by the clock, so that a loaded machine changes little.
// The scenes that nap wait for the main thread's sleeps instead.
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static inline __attribute__((always_inline)) void spin(long milliseconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < milliseconds * 1000000);
}

void first(void) { spin(300); }
void second(void) { spin(200); }
void aside(void) { spin(80); }

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static int items;

static void *long_worker(void *unused) { return first(), NULL; }
static void *short_worker(void *unused) { return aside(), NULL; }

static void *take_over(void *unused) {
    aside(), pthread_mutex_lock(&mutex), second(), pthread_mutex_unlock(&mutex);
    return NULL;
}

static void *consume(void *unused) {
    aside(), pthread_mutex_lock(&mutex);
    while (!items) pthread_cond_wait(&filled, &mutex);
    pthread_mutex_unlock(&mutex), second();
    return NULL;
}

static void *arrive_early(void *unused) { return aside(), pthread_barrier_wait(&barrier), second(), NULL; }

static volatile int is_done;
static void *raise_flag(void *unused) { return first(), is_done = 1, NULL; }

static int ends[2];
static void *watch_child(void *unused) {
    poll(&(struct pollfd){ends[0], POLLIN}, 1, -1), usleep(5000);
    return wait(NULL), NULL;
}

static void *stop_at_last(void *unused) {
    first(), second();
    if (fork() == 0) usleep(20000), kill(getppid(), SIGKILL), _exit(0);
    return sleep(100), NULL;
}

enum { NAPS = 15 };
static sem_t dismissal;
static void *await_dismissal(void *unused) { return sem_wait(&dismissal), NULL; }
static void *read_to_end(void *unused) { return read(ends[0], &(char){0}, 1), NULL; }
static void *meet_after_naps(void *unused) {
    for (int nap = 0; nap < NAPS; nap++) pthread_barrier_wait(&barrier);
    return NULL;
}

// Closes the pipe before its last nap.
static void nap_and_meet(void) {
    pthread_t other;
    pthread_barrier_init(&barrier, NULL, 2), pthread_create(&other, NULL, meet_after_naps, NULL);
    for (int nap = 0; nap < NAPS; nap++) usleep(20000), pthread_barrier_wait(&barrier);
    close(ends[1]), usleep(20000);
}

static void *monitor(void *unused) {
    while (!is_done) spin(3), usleep(20000);
    return NULL;
}

// As a write to a terminal may.
static void block_briefly(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 100000}, NULL);
    read(timer, &(long){0}, 8), close(timer);
}

static sem_t answer;
static void *serve(void *unused) { return first(), second(), sem_post(&answer), pause(), NULL; }

int main(int count, char **arguments) {
#define SCENE(name) if (strcmp(arguments[1], name) == 0)
    pthread_t one, two;
    SCENE("fork-join") {
        pthread_create(&one, NULL, long_worker, NULL), pthread_create(&two, NULL, short_worker, NULL);
        pthread_join(one, NULL), pthread_join(two, NULL), second();
    }
    SCENE("lock") {
        pthread_mutex_lock(&mutex), pthread_create(&one, NULL, take_over, NULL);
        first(), pthread_mutex_unlock(&mutex), aside(), pthread_join(one, NULL);
    }
    SCENE("queue") {
        pthread_create(&one, NULL, consume, NULL), first();
        pthread_mutex_lock(&mutex), items++, pthread_cond_signal(&filled), pthread_mutex_unlock(&mutex);
        aside(), pthread_join(one, NULL);
    }
    SCENE("barrier") {
        pthread_barrier_init(&barrier, NULL, 2), pthread_create(&one, NULL, arrive_early, NULL);
        first(), pthread_barrier_wait(&barrier), aside(), pthread_join(one, NULL);
    }
    SCENE("child") {
        if (fork() == 0) first(), _exit(0);
        aside(), wait(NULL), second();
    }
    SCENE("flag") {
        pthread_create(&one, NULL, raise_flag, NULL);
        while (!is_done) usleep(5000);
        pthread_join(one, NULL), second();
    }
    SCENE("progress") {
        pthread_create(&one, NULL, raise_flag, NULL);
        for (int round = 0; !is_done; round++, usleep(10000))
            if (round % 8 == 0) block_briefly();
        pthread_join(one, NULL), second();
    }
    SCENE("monitor") pthread_create(&one, NULL, monitor, NULL), first(), second(), is_done = 1, pthread_join(one, NULL);
    SCENE("killed-monitor") {
        pid_t child = fork();
        if (child == 0) monitor(NULL);
        first(), second(), kill(child, SIGTERM), wait(NULL);
    }
    SCENE("idle-child") {
        pipe(ends), sem_init(&answer, 0, 0);
        if (fork() == 0) close(ends[1]), read_to_end(NULL), _exit(0);
        pthread_create(&one, NULL, serve, NULL), usleep(1000), usleep(1000), sem_wait(&answer);
        close(ends[1]), usleep(20000), wait(NULL);
    }
    SCENE("late-watcher") {
        first(), pipe(ends);
        if (fork() == 0) second(), _exit(0);
        close(ends[1]), usleep(5000), pthread_create(&one, NULL, watch_child, NULL), pthread_join(one, NULL);
    }
    SCENE("nap-and-dismiss") {
        sem_init(&dismissal, 0, 0), pthread_create(&one, NULL, await_dismissal, NULL), spin(1);
        for (int nap = 0; nap < NAPS; nap++) usleep(20000);
        sem_post(&dismissal), spin(15), pthread_join(one, NULL);
    }
    SCENE("nap-beside-thread") pipe(ends), pthread_create(&one, NULL, read_to_end, NULL), nap_and_meet(), pthread_join(one, NULL);
    SCENE("nap-beside-child") {
        pipe(ends);
        if (fork() == 0) close(ends[1]), read_to_end(NULL), _exit(0);
        nap_and_meet(), wait(NULL);
    }
    SCENE("killed") pthread_create(&one, NULL, stop_at_last, NULL), aside(), pthread_join(one, NULL);
    SCENE("print") first(), puts("line"), fflush(stdout), aside();
    SCENE("read-line") aside(), getchar(), second();
    SCENE("print-nothing") first();
}
