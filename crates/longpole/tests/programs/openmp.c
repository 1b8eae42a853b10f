/* Small OpenMP programs whose waits are known. Their work is sleeping, which a busy machine
 * lengthens least.
 *
 * usage: openmp CASE */
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORK(name, milliseconds) \
    __attribute__((noinline)) void name(void) { usleep(1000 * (milliseconds)); __asm__ volatile(""); }

WORK(serial, 100)
WORK(slow_first, 300)
WORK(slow_second, 200)
WORK(slow_third, 150)
WORK(quick, 20)
WORK(task_work, 40)
WORK(hold, 100)

static long sum;
static int started;

static void add(long amount) { __atomic_add_fetch(&sum, amount, __ATOMIC_SEQ_CST); }
static void start(void) { __atomic_add_fetch(&started, 1, __ATOMIC_SEQ_CST); }
static void until_started(int count) {
    while (__atomic_load_n(&started, __ATOMIC_SEQ_CST) < count) usleep(200);
}

/* Each phase has another slow thread. */
static void phases(void) {
#pragma omp parallel num_threads(3)
    {
        omp_get_thread_num() == 1 ? slow_first() : quick();
#pragma omp barrier
        omp_get_thread_num() == 0 ? slow_second() : quick();
    }
    serial();
#pragma omp parallel num_threads(3)
    omp_get_thread_num() == 2 ? slow_third() : quick();
    serial();
}

/* 5 regions of 3 threads, with 6 barriers inside them. */
static void constructs(void) {
#pragma omp parallel for schedule(dynamic, 2) num_threads(3)
    for (int i = 0; i < 100; i++) add(i);
#pragma omp parallel for schedule(guided) num_threads(3)
    for (int i = 0; i < 100; i++) add(i);
#pragma omp parallel for schedule(runtime) num_threads(3)
    for (int i = 0; i < 100; i++) add(i);
#pragma omp parallel sections num_threads(3)
    {
#pragma omp section
        add(1);
#pragma omp section
        add(2);
    }
#pragma omp parallel num_threads(3)
    {
#pragma omp for schedule(dynamic)
        for (int i = 0; i < 100; i++) add(i);
#pragma omp for schedule(static)
        for (int i = 0; i < 100; i++) add(i);
#pragma omp sections
        {
#pragma omp section
            add(3);
        }
#pragma omp single
        add(4);
#pragma omp barrier
#pragma omp barrier
        add(5);
    }
}

/* How many barriers these take is up to the compiler and the runtime. */
static void clauses(void) {
    long total = 0, by_tasks = 0, order = 0;
    double wide = 0;
#pragma omp parallel num_threads(5)
    {
        int copied;
#pragma omp single copyprivate(copied)
        copied = 7;
        add(copied);
#pragma omp for reduction(+ : total, wide)
        for (int i = 0; i < 100; i++) total += i, wide += i;
#pragma omp for ordered schedule(dynamic)
        for (int i = 0; i < 20; i++) {
#pragma omp ordered
            order = order * 3 + i;
        }
#pragma omp single
        {
#pragma omp taskloop reduction(+ : total) num_tasks(9)
            for (int i = 0; i < 100; i++) total += i;
#pragma omp taskloop nogroup
            for (unsigned long long i = 0; i < 100; i++) add(i);
        }
    }
#pragma omp parallel num_threads(3) reduction(task, + : by_tasks)
    {
#pragma omp task in_reduction(+ : by_tasks)
        by_tasks += 11;
    }
#pragma omp teams num_teams(2)
#pragma omp parallel num_threads(2)
    add(0);
    add(total + by_tasks + order + (long)wide);
}

static void alone(void) {
    for (int i = 0; i < 2; i++) {
#pragma omp parallel if (i) num_threads(1)
        {
#pragma omp barrier
#pragma omp task
            add(1);
#pragma omp taskwait
        }
    }
#pragma omp barrier
}

/* 3 regions of 2 threads, with 6 barriers inside them. */
static void nested(void) {
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
    {
#pragma omp barrier
#pragma omp parallel num_threads(2)
        {
#pragma omp barrier
            alone();
        }
#pragma omp barrier
        add(1);
    }
}

/* The master makes tasks and runs none, so the others run them in their barriers. */
static void tasks(void) {
#pragma omp parallel num_threads(3)
    for (int round = 1; round <= 2; round++) {
#pragma omp master
        {
            serial();
            for (int i = 0; i < 2; i++) {
#pragma omp task
                start(), task_work();
            }
            until_started(2 * round);
        }
        if (round == 1) {
#pragma omp barrier
        }
    }
}

static void taskwait(void) {
#pragma omp parallel num_threads(2)
#pragma omp master
    {
#pragma omp task
        start(), slow_second();
        until_started(1);
#pragma omp taskwait
#pragma omp taskgroup
        {
#pragma omp task
            start(), slow_third();
            until_started(2);
        }
        serial();
    }
}

static long fibonacci(int n) {
    long a, b;
    if (n < 2) return n;
#pragma omp task shared(a)
    a = fibonacci(n - 1);
#pragma omp task shared(b)
    b = fibonacci(n - 2);
#pragma omp taskwait
    return a + b;
}

static void tiny_tasks(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
    add(fibonacci(18));
}

static void locks(void) {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel num_threads(2)
    {
        int is_master = omp_get_thread_num() == 0;
        if (!is_master) until_started(1);
#pragma omp critical
        if (is_master) start(), hold();
        if (is_master) until_started(2);
#pragma omp critical(named)
        if (!is_master) start(), hold();
        if (!is_master) until_started(3);
        omp_set_lock(&lock);
        is_master ? start(), hold() : serial();
        omp_unset_lock(&lock);
    }
}

static void free_locks(void) {
    omp_nest_lock_t lock;
    omp_init_nest_lock(&lock);
    for (int i = 0; i < 100; i++) {
#pragma omp critical
        add(1);
        omp_set_nest_lock(&lock);
        omp_set_nest_lock(&lock);
        add(omp_test_nest_lock(&lock));
        for (int depth = 0; depth < 3; depth++) omp_unset_nest_lock(&lock);
    }
}

static void cancelled(void) {
#pragma omp parallel num_threads(3)
    {
        if (omp_get_thread_num() == 1) {
            hold();
#pragma omp cancel parallel
        }
#pragma omp barrier
        add(1);
    }
#pragma omp parallel num_threads(3)
#pragma omp single
#pragma omp taskgroup
    for (int i = 0; i < 50; i++) {
#pragma omp task
        {
#pragma omp cancel taskgroup
        }
    }
}

/* The pause ends the workers, and joins them. */
static void paused(void) {
#pragma omp parallel num_threads(3)
    add(1);
    slow_second();
    add(omp_pause_resource_all(omp_pause_hard));
}

static void forked(void) {
    if (fork() == 0) constructs(), _exit(0);
    wait(NULL);
    constructs();
}

static void stuck(void) {
#pragma omp parallel num_threads(2)
    {
#pragma omp master
        hold(), printf("ready %d\n", getpid()), fflush(stdout), pause();
#pragma omp barrier
        add(1);
    }
}

int main(int argc, char **argv) {
#define CASE(name) if (argc > 1 && !strcmp(argv[1], #name)) name();
    CASE(phases) CASE(constructs) CASE(clauses) CASE(alone) CASE(nested) CASE(tasks) CASE(taskwait)
    CASE(tiny_tasks) CASE(locks) CASE(free_locks) CASE(cancelled) CASE(paused)
    CASE(forked) CASE(stuck)
    printf("%ld\n", sum);
    return 0;
}
