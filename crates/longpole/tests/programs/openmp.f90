! One region of 3 threads, with 1 barrier inside.
program openmp
  use omp_lib
  integer(omp_lock_kind) :: lock
  integer :: total = 0
  call omp_init_lock(lock)
  !$omp parallel num_threads(3)
  call omp_set_lock(lock)
  total = total + omp_get_thread_num()
  call omp_unset_lock(lock)
  !$omp barrier
  !$omp master
  print *, total
  !$omp end master
  !$omp end parallel
end program
