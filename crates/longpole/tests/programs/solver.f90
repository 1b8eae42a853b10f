module solver
contains
  subroutine relax(grid)
    real(8), intent(inout) :: grid(:)
    grid(2:size(grid) - 1) = (grid(1:size(grid) - 2) + grid(3:)) / 2
  end subroutine

  real(8) function residual(grid)
    real(8), intent(in) :: grid(:)
    residual = sum(abs(grid))
  end function
end module

program heat
  use solver
  real(8) :: grid(100) = 0, total = 0
  integer :: step
  grid(1) = 1
  do step = 1, 300
    call relax(grid)
    if (mod(step, 10) == 0) total = total + residual(grid)
  end do
  print *, total
  write (0, '(a)') 'calls __solver_MOD_relax 300', 'calls __solver_MOD_residual 30'
end program
