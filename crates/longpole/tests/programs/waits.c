// Each scene makes a known list of waits. In `MEET`, the main thread blocks and another frees it.
#include "blocking.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <threads.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spinlock;
static pthread_barrier_t barrier;
static sem_t semaphore;
static mtx_t mtx;
static cnd_t cnd;
static volatile int main_tid, stage;
static int ends[2];
static char bytes[1 << 17];

// For the other thread.
static void until_main_blocks(void) {
    stage = 1;
    while (stage != 2) unseen_nap();
    until_asleep(&main_tid);
}

static void *run(void *function) { return ((void (*)(void))function)(), NULL; }

#define MEET(other, ...) do { \
        pthread_t thread; \
        stage = 0; \
        pthread_create(&thread, NULL, run, other); \
        while (stage != 1) unseen_nap(); \
        stage = 2; \
        __VA_ARGS__; \
        pthread_join(thread, NULL); \
    } while (0)

static void hold_mutex(void) { pthread_mutex_lock(&mutex), until_main_blocks(), pthread_mutex_unlock(&mutex); }
static void hold_to_read(void) { pthread_rwlock_rdlock(&rwlock), until_main_blocks(), pthread_rwlock_unlock(&rwlock); }
static void hold_to_write(void) { pthread_rwlock_wrlock(&rwlock), until_main_blocks(), pthread_rwlock_unlock(&rwlock); }
static void hold_mtx(void) { mtx_lock(&mtx), until_main_blocks(), mtx_unlock(&mtx); }
static void hold_spinlock(void) {
    pthread_spin_lock(&spinlock);
    for (stage = 1; spinlock == 0;) unseen_nap();
    pthread_spin_unlock(&spinlock);
}
static void signal_often(void) {
    until_main_blocks();
    pthread_mutex_lock(&mutex);
    for (int n = 0; n < 1000; n++) pthread_cond_signal(&condition);
    pthread_mutex_unlock(&mutex);
}
static void broadcast_cnd(void) { until_main_blocks(), cnd_broadcast(&cnd); }
static void post(void) { until_main_blocks(), sem_post(&semaphore); }
static void arrive(void) { until_main_blocks(), pthread_barrier_wait(&barrier); }
static void send_word(void) { until_main_blocks(), CHECK(write(ends[1], "12345678", 8) == 8); }
static void print_line(void) {
    FILE *file = fdopen(ends[1], "w");
    until_main_blocks(), fputs("line\n", file), fflush(file);
}
static void hang_up(void) { until_main_blocks(), close(ends[1]); }
static void drain(void) { until_main_blocks(), CHECK(read(ends[0], bytes, 65536) == 65536); }
static int return_seven(void *unused) { return 7; }

static void uncontended(void) {
    struct timespec later = in_milliseconds(CLOCK_REALTIME, 100000);
    thrd_t thread;
    for (int n = 0; n < 100000; n++) {
        if (n == 50000) thrd_create(&thread, return_seven, NULL), thrd_join(thread, NULL);
        pthread_mutex_lock(&mutex), pthread_cond_signal(&condition), pthread_mutex_unlock(&mutex);
        pthread_mutex_timedlock(&mutex, &later), pthread_mutex_unlock(&mutex);
        pthread_rwlock_rdlock(&rwlock), pthread_rwlock_unlock(&rwlock);
        pthread_rwlock_wrlock(&rwlock), pthread_rwlock_unlock(&rwlock);
        pthread_spin_lock(&spinlock), pthread_spin_unlock(&spinlock);
        mtx_lock(&mtx), cnd_broadcast(&cnd), mtx_unlock(&mtx);
        sem_post(&semaphore), sem_wait(&semaphore);
        poll(NULL, 0, 0);
    }
}

static void locks(void) {
    struct timespec later = in_milliseconds(CLOCK_MONOTONIC, 100000);
    MEET(hold_mutex, pthread_mutex_lock(&mutex));
    pthread_mutex_unlock(&mutex);
    MEET(hold_mutex, pthread_mutex_clocklock(&mutex, CLOCK_MONOTONIC, &later));
    MEET(hold_to_read, pthread_rwlock_wrlock(&rwlock));
    pthread_rwlock_unlock(&rwlock);
    MEET(hold_to_write, pthread_rwlock_rdlock(&rwlock));
    MEET(hold_mtx, mtx_lock(&mtx));
    MEET(hold_spinlock, pthread_spin_lock(&spinlock));
}

static void signals(void) {
    pthread_mutex_lock(&mutex);
    MEET(signal_often, pthread_cond_wait(&condition, &mutex));
    mtx_lock(&mtx);
    MEET(broadcast_cnd, cnd_wait(&cnd, &mtx));
    MEET(post, sem_wait(&semaphore));
    MEET(arrive, pthread_barrier_wait(&barrier));
    thrd_t thread;
    int result;
    thrd_create(&thread, return_seven, NULL);
    CHECK(thrd_join(thread, &result) == thrd_success && result == 7);
}

static void timeouts(void) {
    struct timespec time;
#define SOON (time = in_milliseconds(CLOCK_REALTIME, 20), &time)
    pthread_mutex_lock(&mutex), mtx_lock(&mtx), CHECK(pipe(ends) == 0);
    CHECK(pthread_cond_timedwait(&condition, &mutex, SOON) == ETIMEDOUT);
    CHECK(pthread_mutex_timedlock(&mutex, SOON) == ETIMEDOUT);
    CHECK(cnd_timedwait(&cnd, &mtx, SOON) == thrd_timedout);
    CHECK(sem_timedwait(&semaphore, SOON) == -1 && errno == ETIMEDOUT);
    CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, 20) == 0);
    time = (struct timespec){0, 20000000};
    usleep(20000), nanosleep(&time, NULL), clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL);
    thrd_sleep(&time, NULL), poll(NULL, 0, 20), select(0, NULL, NULL, NULL, &(struct timeval){0, 20000});
}

static void descriptors(void) {
    CHECK(pipe(ends) == 0);
    MEET(send_word, CHECK(read(ends[0], bytes, 8) == 8));
    FILE *file = fdopen(ends[0], "r");
    MEET(print_line, CHECK(fgets(bytes, 8, file)));
    MEET(drain, CHECK(write(ends[1], bytes, 65537) == 65537));
    CHECK(pipe(ends) == 0);
    MEET(hang_up, CHECK(read(ends[0], bytes, 8) == 0));
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    MEET(send_word, recv(ends[0], bytes, 8, 0));
    int watcher = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    epoll_ctl(watcher, EPOLL_CTL_ADD, ends[1] = eventfd(0, 0), &event);
    MEET(send_word, epoll_wait(watcher, &event, 1, -1));
}

static void tiny_calls(void) {
    int file = open("/dev/zero", O_RDWR);
    for (int n = 0; n < 100000; n++) CHECK(read(file, bytes, 1) + write(file, bytes, 1) == 2);
}

static void children(void) {
    char *arguments[] = {"true", NULL};
    int status;
    pid_t pid = fork();
    if (pid == 0) raise(SIGSTOP), exit(3);
    CHECK(waitpid(pid, NULL, WUNTRACED) == pid && waitpid(pid, NULL, WNOHANG) == 0);
    kill(pid, SIGCONT);
    CHECK(waitpid(pid, &status, 0) == pid && WEXITSTATUS(status) == 3);
    if ((pid = vfork()) == 0) execvp("true", arguments), _exit(1);
    while (wait4(pid, NULL, WNOHANG, NULL) == 0) unseen_nap();
    CHECK(posix_spawnp(NULL, "true", NULL, NULL, arguments, environ) == 0);
    CHECK(waitid(P_ALL, 0, NULL, WEXITED) == 0);
    CHECK(WEXITSTATUS(system("exit 5")) == 5 && pclose(popen("exit 0", "r")) == 0);
    CHECK(wait(NULL) == -1 && errno == ECHILD);
}

// The two processes have the semaphores at different addresses.
static void shared(void) {
    int file = memfd_create("semaphores", 0);
    CHECK(ftruncate(file, 8192) == 0);
    sem_t *both = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    sem_init(both, 1, 0), sem_init(both + 128, 1, 0);
    volatile int child = fork();
    if (child == 0) {
        sem_t *second = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 4096);
        while (!((volatile int *)second)[1]) unseen_nap();
        until_asleep(&main_tid), sem_post(second), sem_wait(both), exit(0);
    }
    sem_wait(both + 128);
    while (!((volatile int *)both)[1]) unseen_nap();
    until_asleep(&child), sem_post(both), wait(NULL);
}

static void lock_mutex(void) { stage = gettid(), pthread_mutex_lock(&mutex); }

static void deadlock(void) {
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, run, lock_mutex);
    until_asleep(&stage);
    if (fork() == 0) until_asleep(&main_tid), printf("ready %d\n", main_tid), exit(0);
    pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
    main_tid = gettid();
    pthread_spin_init(&spinlock, 0), pthread_barrier_init(&barrier, NULL, 2), sem_init(&semaphore, 0, 0);
    mtx_init(&mtx, mtx_timed), cnd_init(&cnd);
#define SCENE(name) if (strcmp(arguments[1], #name) == 0) return name(), 0;
    SCENE(uncontended) SCENE(locks) SCENE(signals) SCENE(timeouts) SCENE(descriptors)
    SCENE(tiny_calls) SCENE(children) SCENE(shared) SCENE(deadlock)
    return 2;
}
