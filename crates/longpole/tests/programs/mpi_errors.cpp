// Two ranks leave a call by an exception and one by a jump. After each they exchange a message,
// which is too long for its receive.
#include <mpi.h>

#include <csetjmp>
#include <cstdlib>

static std::jmp_buf back;
static int rank, data[4];

static void by_throwing(MPI_Comm *, int *, ...) { throw 1; }
static void by_jumping(MPI_Comm *, int *, ...) { std::longjmp(back, 1); }

static void fail(MPI_Comm_errhandler_function *handle) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Send(data, 1, MPI_INT, 99, 0, comm);
    std::abort();
}

static void exchange() {
    int room[100];
    MPI_Request request;
    MPI_Isend(data, 4, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &request);
    if (MPI_Recv(room, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS) std::abort();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    try {
        fail(by_throwing);
    } catch (int) {
    }
    exchange();
    if (!setjmp(back)) fail(by_jumping);
    exchange();
    return MPI_Finalize();
}
