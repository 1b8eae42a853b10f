// Two ranks exchange halos and reduce. Rank 1 also refines its mesh, and rank 0 writes a log.
#include <mpi.h>

#include "work.h"

WORK(stencil) WORK(refine) WORK(write_log)

int main(int count, char **arguments) {
    static double halos[2][4096];
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 60; step++) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(halos[0], 4096, MPI_DOUBLE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(halos[1], 4096, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        stencil(12000);
        if (rank == 1) refine(18000); else write_log(12000);
        MPI_Allreduce(MPI_IN_PLACE, halos[1], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
