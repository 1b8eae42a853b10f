// Two phases with a barrier between them, and a serial part. Each phase has its own slow thread.
#include <omp.h>

#include "work.h"

WORK(interior) WORK(boundary) WORK(particles) WORK(output)

int main(void) {
    for (int step = 0; step < 50; step++) {
#pragma omp parallel num_threads(2)
        {
            if (omp_get_thread_num() == 0) interior(12000); else boundary(18000);
#pragma omp barrier
            if (omp_get_thread_num() == 0) particles(12000); else interior(9000);
        }
        output(4000);
    }
}
