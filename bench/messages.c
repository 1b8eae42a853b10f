// Two ranks that each compute for just under 200 us and then exchange messages: over 10,000 a second.
#include <mpi.h>

#include "predictions/work.h"

WORK(compute)

int main(int count, char **arguments) {
    static double sent[128], received[128];
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 20000; step++) {
        MPI_Request request;
        compute(170);
        MPI_Isend(sent, 128, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, &request);
        MPI_Recv(received, 128, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
}
