// Prints what libc's waiting calls do in their odd cases, which tracing must not change.
#include "blocking.h"
#include <dlfcn.h>
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>

#define SHOW(call) (errno = 77, result = (call), printf("%s = %ld, errno %d\n", #call, result, errno))

static long result;
static pthread_mutex_t mutex;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;
static volatile int tid, counter;
static int ends[2];
static sigjmp_buf place;

static void make_mutex(int type, int robust, int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes), pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setrobust(&attributes, robust), pthread_mutexattr_setprotocol(&attributes, protocol);
    SHOW(pthread_mutex_init(&mutex, &attributes));
}

static void *die_holding(void *unused) { return pthread_mutex_lock(&mutex), NULL; }

static void odd_locks(void) {
    struct timespec past = {0, 0}, bad = {0, -1};
    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        for (int type = PTHREAD_MUTEX_RECURSIVE; type <= PTHREAD_MUTEX_ERRORCHECK; type++) {
            make_mutex(type, 0, protocol);
            SHOW(pthread_mutex_clocklock(&mutex, CLOCK_THREAD_CPUTIME_ID, &past));
            SHOW(pthread_mutex_timedlock(&mutex, &bad)), SHOW(pthread_mutex_lock(&mutex));
            for (int n = 0; n < 3; n++) SHOW(pthread_mutex_unlock(&mutex));
        }
    }
    pthread_t thread;
    make_mutex(PTHREAD_MUTEX_NORMAL, 1, PTHREAD_PRIO_NONE);
    pthread_create(&thread, NULL, die_holding, NULL), pthread_join(thread, NULL);
    SHOW(pthread_mutex_lock(&mutex)), SHOW(pthread_mutex_unlock(&mutex));
    SHOW(pthread_mutex_lock(&mutex)), SHOW(pthread_mutex_lock(&mutex));
    pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
    SHOW(pthread_rwlock_timedrdlock(&rwlock, &bad)), SHOW(pthread_rwlock_wrlock(&rwlock));
    SHOW(pthread_rwlock_rdlock(&rwlock)), SHOW(pthread_rwlock_wrlock(&rwlock));
    sem_init(&semaphore, 0, 1);
    SHOW(sem_timedwait(&semaphore, &bad)), SHOW(sem_wait(&semaphore)), SHOW(sem_timedwait(&semaphore, &past));
}

static void clean_up(void *which) {
    printf("cleaned up after %ld\n", (long)which);
    if (which == 0) pthread_mutex_unlock(&mutex);
}

static void *block(void *which) {
    char byte;
    pthread_cleanup_push(clean_up, which);
    tid = gettid();
    if (which == (void *)0) pthread_mutex_lock(&mutex), pthread_cond_wait(&condition, &mutex);
    if (which == (void *)1) sem_wait(&semaphore);
    if (which == (void *)2) result = read(ends[0], &byte, 1);
    if (which == (void *)3) fgetc(fdopen(ends[0], "r"));
    if (which == (void *)4) sleep(1000);
    if (which == (void *)5) pause();
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancellations(void) {
    make_mutex(PTHREAD_MUTEX_NORMAL, 0, PTHREAD_PRIO_NONE), CHECK(pipe(ends) == 0);
    for (long which = 0; which < 6; which++) {
        pthread_t thread;
        void *value;
        tid = 0, pthread_create(&thread, NULL, block, (void *)which);
        until_asleep(&tid), pthread_cancel(thread), pthread_join(thread, &value);
        CHECK(value == PTHREAD_CANCELED);
    }
}

static void jump(int signal) { siglongjmp(place, 1); }

static void system_calls(void) {
    int word = 1;
    SHOW(syscall(SYS_futex, &word, FUTEX_WAIT, 0, NULL)), SHOW(syscall(SYS_futex, 1, FUTEX_WAKE, 1));
    SHOW(syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 0));
    SHOW(syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 1));
    SHOW(syscall(-5)), SHOW(read(-1, NULL, 0)), SHOW(write(99, "", 1)), SHOW(write(ends[1], "", 1));
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) usleep(100), _exit(4);
    CHECK(wait(&word) > 0 && WEXITSTATUS(word) == 4);
    signal(SIGUSR1, jump), tid = gettid();
    if (sigsetjmp(place, 1) == 0) {
        if (fork() == 0) until_asleep(&tid), kill(tid, SIGUSR1), _exit(0);
        sleep(1000);
    }
    wait(NULL);
}

int old_init(pthread_cond_t *, void *), old_destroy(pthread_cond_t *), old_signal(pthread_cond_t *);
int old_wait(pthread_cond_t *, pthread_mutex_t *, struct timespec *);
__asm__(".symver old_init, pthread_cond_init@GLIBC_2.2.5\n"
        ".symver old_destroy, pthread_cond_destroy@GLIBC_2.2.5\n"
        ".symver old_signal, pthread_cond_signal@GLIBC_2.2.5\n"
        ".symver old_wait, pthread_cond_timedwait@GLIBC_2.2.5");

static void old_conditions(void) {
    pthread_cond_t old;
    memset(&old, 0xff, sizeof old), pthread_mutex_lock(&mutex);
    printf("%d", old_init(&old, NULL)), printf(" %d", old_wait(&old, &mutex, &(struct timespec){0, 0}));
    printf(" %d", old_signal(&old)), printf(" %d\n", old_destroy(&old));
    pthread_mutex_unlock(&mutex);
}

int main(void) {
    SHOW(dlerror() != NULL);
    // Locks are taken in another way once there have been threads.
    odd_locks(), odd_locks(), cancellations(), old_conditions(), fflush(stdout), system_calls();
}
