! Two ranks, through the binding that BINDING chooses.
program bindings
#if BINDING == 2008
  use mpi_f08
  type(MPI_Request) :: requests(2)
#elif BINDING == 90
  use mpi
  integer :: requests(2)
#else
  include 'mpif.h'
  integer :: requests(2)
#endif
  integer :: rank, error, got(3), given(3)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  given = rank + 1
  call MPI_Irecv(got, 3, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, requests(1), error)
  call MPI_Isend(given, 3, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Allreduce(MPI_IN_PLACE, got, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (any(got /= 3)) stop 1
  call MPI_Finalize(error)
end program
