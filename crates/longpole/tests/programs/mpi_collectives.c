// Each collective once on four ranks, blocking and not. Arguments that do not count are rubbish.
#include <mpi.h>
#include <stddef.h>

#define BOTH(blocking, non_blocking, ...)                                                                    \
    MPI_##blocking(__VA_ARGS__);                                                                             \
    MPI_##non_blocking(__VA_ARGS__, &request);                                                               \
    MPI_Wait(&request, MPI_STATUS_IGNORE)

int main(void) {
    static int out[100], in[100];
    int rank;
    MPI_Comm world = MPI_COMM_WORLD, line, ring;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(world, &rank);
    // Rank 0 has no block, and rank 2 is the root.
    int counts[] = {0, 1, 2, 3}, places[] = {0, 8, 16, 24}, *roots = rank == 2 ? counts : NULL;
    MPI_Datatype none = MPI_DATATYPE_NULL, roots_type = rank == 2 ? MPI_INT : none;
    MPI_Datatype others_type = rank == 2 ? none : MPI_INT, types[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};

    BOTH(Barrier, Ibarrier, world);
    BOTH(Bcast, Ibcast, in, 3, MPI_INT, 2, world);
    BOTH(Gather, Igather, rank == 2 ? MPI_IN_PLACE : out, 2, others_type, in, 2, roots_type, 2, world);
    BOTH(Gatherv, Igatherv, out, rank, MPI_INT, in, roots, places, roots_type, 2, world);
    BOTH(Scatter, Iscatter, out, 2, roots_type, rank == 2 ? MPI_IN_PLACE : in, 2, others_type, 2, world);
    BOTH(Scatterv, Iscatterv, out, roots, places, roots_type, in, rank, MPI_INT, 2, world);
    BOTH(Allgather, Iallgather, MPI_IN_PLACE, 0, none, in, 2, MPI_INT, world);
    BOTH(Allgatherv, Iallgatherv, out, rank, MPI_INT, in, counts, places, MPI_INT, world);
    BOTH(Alltoall, Ialltoall, out, 1, MPI_INT, in, 1, MPI_INT, world);
    int to_next[4] = {0}, from_previous[4] = {0}, ones[] = {1, 1, 1, 1};
    to_next[(rank + 1) % 4] = from_previous[(rank + 3) % 4] = 2;
    BOTH(Alltoallv, Ialltoallv, out, to_next, places, MPI_INT, in, from_previous, places, MPI_INT, world);
    BOTH(Alltoallw, Ialltoallw, out, ones, places, types, in, ones, places, types, world);
    BOTH(Reduce, Ireduce, out, in, 5, MPI_INT, MPI_SUM, 2, world);
    BOTH(Allreduce, Iallreduce, MPI_IN_PLACE, in, 5, MPI_INT, MPI_SUM, world);
    BOTH(Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, world);
    BOTH(Reduce_scatter_block, Ireduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, world);
    BOTH(Scan, Iscan, out, in, 1, MPI_INT, MPI_SUM, world);
    BOTH(Exscan, Iexscan, out, in, 1, MPI_INT, MPI_SUM, world);

    MPI_Cart_create(world, 1, (int[]){4}, (int[]){0}, 0, &line);
    BOTH(Neighbor_allgather, Ineighbor_allgather, out, 1, MPI_INT, in, 1, MPI_INT, line);
    BOTH(Neighbor_alltoallv, Ineighbor_alltoallv, out, ones, places, MPI_INT, in, ones, places, MPI_INT, line);
    int previous = (rank + 3) % 4, next = (rank + 1) % 4;
    MPI_Dist_graph_create_adjacent(world, 1, &previous, ones, 1, &next, ones, MPI_INFO_NULL, 0, &ring);
    BOTH(Neighbor_alltoall, Ineighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, ring);
    return MPI_Finalize();
}
