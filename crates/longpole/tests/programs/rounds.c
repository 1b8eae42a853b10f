// Ranks that take turns at being late, and pass messages to both neighbours.
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void one_round(int round, int rank, int size) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, got;
    if (round % size == rank) usleep(10000);
    MPI_Sendrecv(&round, 1, MPI_INT, next, 0, &got, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&round, 1, MPI_INT, previous, 1, &got, 1, MPI_INT, next, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&round, &got, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

int main(int count, char **arguments) {
    int rank, size;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < atoi(arguments[1]); round++) one_round(round, rank, size);
    return MPI_Finalize();
}
