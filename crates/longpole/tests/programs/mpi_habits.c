// Two ranks with the habit that the first argument names.
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, own_sends;

// A profiling layer of the program's own.
int MPI_Send(const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm) {
    own_sends++;
    return PMPI_Send(buffer, count, type, peer, tag, comm);
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

__attribute__((noinline)) void straggle(void) {
    for (double end = cpu_seconds() + 0.1; cpu_seconds() < end;)
        for (volatile int n = 0; n < 20000; n++) {}
}

static void poll_for_message(double work_seconds) {
    MPI_Request request;
    int polls = 0;
    if (rank == 1) {
        straggle();
        MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
        printf("own sends %d\n", own_sends);
        return;
    }
    MPI_Irecv(&own_sends, 1, MPI_INT, 1, 0, WORLD, &request);
    for (int done = 0; !done; polls++) {
        if (work_seconds)
            for (double end = cpu_seconds() + work_seconds; cpu_seconds() < end;) {}
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    printf("polls %d\n", polls);
}

// Each thread makes a communicator of its own.
static void *exchange(void *parent) {
    MPI_Comm comm;
    MPI_Comm_dup(*(MPI_Comm *)parent, &comm);
    for (int n = 0, out[50] = {0}, in[50]; n < 50; n++) {
        MPI_Request requests[2];
        MPI_Irecv(in, 50, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[0]);
        MPI_Isend(out, n, MPI_INT, 1 - rank, 0, comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    return NULL;
}

// Polls in vain and never calls MPI again. It ends, or outlasts the process.
static void *give_up_polling(void *polled) {
    for (int n = 0, found; n < 1000; n++) MPI_Iprobe(1 - rank, 9, WORLD, &found, MPI_STATUS_IGNORE);
    straggle();
    if (polled) sem_post(polled), pause();
    return NULL;
}

// MPI runs this inside MPI_Allreduce.
static void sleepy_operation(void *in, void *out, int *count, MPI_Datatype *type) {
    thrd_sleep(&(struct timespec){0, 5000000}, NULL);
    puts("slept inside");
}

int main(int count, char **arguments) {
    const char *habit = arguments[1];
    int provided, has_threads = !strcmp(habit, "threads") || !strcmp(habit, "gives_up");
    MPI_Init_thread(&count, &arguments, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    if (!strcmp(habit, "threads")) {
        pthread_t threads[3];
        MPI_Comm parents[3];
        for (int n = 0; n < 3; n++) MPI_Comm_dup(WORLD, &parents[n]);
        for (int n = 0; n < 3; n++) pthread_create(&threads[n], NULL, exchange, &parents[n]);
        for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);
    } else if (!strcmp(habit, "polls")) {
        poll_for_message(0);
    } else if (!strcmp(habit, "overlaps")) {
        poll_for_message(0.001);
    } else if (!strcmp(habit, "straggles")) {
        for (int step = 0; step < 4; step++) {
            if (rank == 1) straggle();
            MPI_Allreduce(MPI_IN_PLACE, &provided, 1, MPI_INT, MPI_MAX, WORLD);
        }
    } else if (!strcmp(habit, "gives_up")) {
        pthread_t thread;
        sem_t polled;
        sem_init(&polled, 0, 0);
        pthread_create(&thread, NULL, give_up_polling, rank ? &polled : NULL);
        rank ? sem_wait(&polled) : pthread_join(thread, NULL);
    } else if (!strcmp(habit, "sleeps")) {
        MPI_Op operation;
        MPI_Op_create(sleepy_operation, 1, &operation);
        MPI_Allreduce(MPI_IN_PLACE, &provided, 1, MPI_INT, operation, WORLD);
        thrd_sleep(&(struct timespec){0, 5000000}, NULL);
    } else if (!strcmp(habit, "hangs")) {
        alarm(1);
        MPI_Recv(&provided, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
