#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>

int main() {
    Kokkos::ScopeGuard kokkos;
    Kokkos::Profiling::ProfilingSection section("section");
    long sum = 0;
    Kokkos::Profiling::pushRegion("solve");
    for (int step = 0; step < 3; step++) {
        section.start();
        Kokkos::parallel_for("update", 100, [](int) {});
        Kokkos::parallel_reduce("norm", 100, [](int i, long &part) { part += i; }, sum);
        section.stop();
    }
    Kokkos::parallel_scan("offsets", 100, [](int i, long &part, bool) { part += i; });
    Kokkos::Profiling::markEvent("converged");
    Kokkos::Profiling::popRegion();
    printf("%ld\n", sum);
}
