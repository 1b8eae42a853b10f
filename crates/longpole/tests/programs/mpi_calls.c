// Makes every kind of MPI call on four ranks. Each message carries the number of its send on its
// rank, and the receiver prints "got RECEIVER SENDER NUMBER BYTES" as the message arrives.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
enum { LARGE = 100000, MANY = 40 };
static int rank, next, previous, sends;
static int out[MANY][2], in[MANY][2], large_out[LARGE], large_in[LARGE];

static int *stamp(int *buffer) {
    buffer[0] = rank;
    buffer[1] = sends++;
    return buffer;
}

static void got(int *buffer, int bytes) { printf("got %d %d %d %d\n", rank, buffer[0], buffer[1], bytes); }

static void ring(MPI_Comm comm) {
    int own, size;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    MPI_Request request;
    MPI_Irecv(in[0], 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    MPI_Send(stamp(out[0]), 2, MPI_INT, (own + 1) % size, 5, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    got(in[0], 8);
    MPI_Barrier(comm);
}

static void send_modes(void) {
    static char room[1000];
    MPI_Request requests[4];
    MPI_Buffer_attach(room, sizeof room);
    for (int tag = 0; tag < 4; tag++) MPI_Irecv(in[tag], 2, MPI_INT, previous, tag, WORLD, &requests[tag]);
    MPI_Barrier(WORLD);
    MPI_Rsend(stamp(out[0]), 2, MPI_INT, next, 3, WORLD);
    MPI_Ssend(stamp(out[0]), 2, MPI_INT, next, 2, WORLD);
    MPI_Bsend(stamp(out[0]), 2, MPI_INT, next, 1, WORLD);
    MPI_Send(stamp(out[0]), 2, MPI_INT, next, 0, WORLD);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    for (int tag = 0; tag < 4; tag++) got(in[tag], 8);

    MPI_Datatype strided;
    MPI_Type_vector(1000, 2, 5, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    MPI_Sendrecv(stamp(large_out), 3, strided, next, 4, large_in, LARGE, MPI_INT, previous, 4, WORLD, MPI_STATUS_IGNORE);
    got(large_in, 24000);
    MPI_Sendrecv_replace(stamp(large_in), LARGE, MPI_INT, previous, 4, next, 4, WORLD, MPI_STATUS_IGNORE);
    got(large_in, 4 * LARGE);

    MPI_Send(out, 2, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(in, 2, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 2, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Irecv(in, 2, MPI_INT, previous, 6, WORLD, &requests[1]);
    MPI_Cancel(&requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Isend(stamp(out[1]), 2, MPI_INT, next, 6, WORLD, &requests[0]);
    MPI_Request_free(&requests[0]);
    MPI_Recv(in[0], 2, MPI_INT, previous, 6, WORLD, MPI_STATUS_IGNORE);
    got(in[0], 8);
    MPI_Barrier(WORLD);
}

static void completions(void) {
    for (int way = 0; way < 7; way++) {
        MPI_Request receives[MANY], sent[MANY];
        MPI_Status statuses[MANY];
        int ended[MANY], count, flag;
        for (int n = 0; n < MANY; n++) MPI_Irecv(in[n], 2, MPI_INT, MPI_ANY_SOURCE, 10 + way, WORLD, &receives[n]);
        for (int n = 0; n < MANY; n++) MPI_Issend(stamp(out[n]), 2, MPI_INT, (rank + n) % 4, 10 + way, WORLD, &sent[n]);
        for (int done = 0; done < MANY; done += count) {
            count = 1;
            switch (way) {
            case 0: MPI_Waitany(MANY, receives, ended, MPI_STATUS_IGNORE); break;
            case 1: MPI_Waitsome(MANY, receives, &count, ended, statuses); break;
            case 2: MPI_Testany(MANY, receives, ended, &count, statuses); break;
            case 3: MPI_Testsome(MANY, receives, &count, ended, MPI_STATUSES_IGNORE); break;
            case 4: MPI_Test(&receives[ended[0] = MANY - 1 - done], &count, MPI_STATUS_IGNORE); break;
            case 5:
                MPI_Request_get_status(receives[ended[0] = done], &count, statuses);
                if (count) MPI_Wait(&receives[done], statuses);
                break;
            default:
                MPI_Testall(MANY, receives, &flag, MPI_STATUSES_IGNORE);
                for (count = 0; flag && count < MANY; count++) ended[count] = count;
            }
            for (int n = 0; n < count; n++) got(in[ended[n]], 8);
        }
        MPI_Waitall(MANY, sent, MPI_STATUSES_IGNORE);
    }
}

static void probes(void) {
    MPI_Request sent[4], request;
    MPI_Message messages[2];
    MPI_Status status;
    for (int n = 0; n < 4; n++) MPI_Isend(stamp(out[n]), 2, MPI_INT, next, 20, WORLD, &sent[n]);
    MPI_Probe(MPI_ANY_SOURCE, 20, WORLD, &status);
    MPI_Recv(in[0], 2, MPI_INT, status.MPI_SOURCE, 20, WORLD, &status);
    got(in[0], 8);
    MPI_Mprobe(previous, MPI_ANY_TAG, WORLD, &messages[0], MPI_STATUS_IGNORE);
    for (int flag = 0; !flag;) MPI_Improbe(previous, 20, WORLD, &flag, &messages[1], MPI_STATUS_IGNORE);
    for (int flag = 0; !flag;) MPI_Iprobe(previous, 20, WORLD, &flag, MPI_STATUS_IGNORE);
    MPI_Recv(in[0], 2, MPI_INT, previous, 20, WORLD, &status);
    got(in[0], 8);
    MPI_Imrecv(in[0], 2, MPI_INT, &messages[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    got(in[0], 8);
    MPI_Mrecv(in[0], 2, MPI_INT, &messages[0], MPI_STATUS_IGNORE);
    got(in[0], 8);
    MPI_Waitall(4, sent, MPI_STATUSES_IGNORE);
}

static void persistent(void) {
    MPI_Request requests[2];
    MPI_Recv_init(in[0], 2, MPI_INT, MPI_ANY_SOURCE, 30, WORLD, &requests[0]);
    MPI_Send_init(out[0], 2, MPI_INT, next, 30, WORLD, &requests[1]);
    for (int n = 0; n < 3; n++) {
        stamp(out[0]);
        if (n) MPI_Startall(2, requests);
        else MPI_Start(&requests[0]), MPI_Start(&requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        got(in[0], 8);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int n = 0; n < 2; n++) MPI_Request_free(&requests[n]);
}

static void errors(void) {
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    if (MPI_Send(out, 2, MPI_DATATYPE_NULL, next, 0, lenient) == MPI_SUCCESS) abort();
    if (MPI_Recv(in, 2, MPI_INT, 99, 0, lenient, MPI_STATUS_IGNORE) == MPI_SUCCESS) abort();
    ring(lenient);
    MPI_Comm_free(&lenient);
}

static void communicators(void) {
    MPI_Comm copies[2], half, some, grid, row, inter, merged;
    MPI_Request requests[2];
    MPI_Group all, chosen;
    // The same envelope on two communicators, received in the other order.
    MPI_Comm_dup(WORLD, &copies[0]);
    MPI_Comm_idup(WORLD, &copies[1], &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    for (int n = 0; n < 2; n++) MPI_Isend(stamp(out[n]), 2, MPI_INT, next, 0, copies[n], &requests[n]);
    for (int n = 2; n--; got(in[0], 8)) MPI_Recv(in[0], 2, MPI_INT, previous, 0, copies[n], MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int n = 0; n < 2; n++) MPI_Comm_free(&copies[n]);

    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    ring(half);
    ring(MPI_COMM_SELF);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, (int[]){3, 0, 2}, &chosen);
    MPI_Comm_create(WORLD, chosen, &some);
    if (rank != 1) {
        ring(some);
        MPI_Comm_create_group(WORLD, chosen, 7, &some);
        ring(some);
    }
    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){0, 0}, 1, &grid);
    MPI_Cart_sub(grid, (int[]){1, 0}, &row);
    ring(row);
    MPI_Intercomm_create(half, 0, WORLD, rank % 2 ? 2 : 3, 8, &inter);
    ring(inter);
    MPI_Bcast(in, 1, MPI_INT, rank == 2 ? MPI_ROOT : rank == 0 ? MPI_PROC_NULL : 0, inter);
    MPI_Intercomm_merge(inter, rank % 2, &merged);
    ring(merged);
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(WORLD, &rank);
    next = (rank + 1) % 4;
    previous = (rank + 3) % 4;
    send_modes();
    completions();
    probes();
    persistent();
    errors();
    communicators();
    return MPI_Finalize();
}
