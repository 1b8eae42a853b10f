// Launches an empty kernel in steps of 1000. It is driven as `training_step.py --serve SOCKET` is.
#include <sys/socket.h>
#include <sys/un.h>
#include <chrono>
#include <cstdio>
#include <cstring>

__global__ void empty() {}

static double milliseconds_per_step(int steps) {
    auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < 1000 * steps; i++) empty<<<1, 1>>>();
    cudaDeviceSynchronize();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count() / steps;
}

int main(int argc, char **argv) {
    sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, argv[argc - 1], sizeof address.sun_path - 1);
    int line = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(line, (sockaddr *)&address, sizeof address)) return 1;
    FILE *orders = fdopen(line, "r");
    for (int steps; fscanf(orders, "%d", &steps) == 1;) dprintf(line, "%f\n", milliseconds_per_step(steps));
    return cudaGetLastError();
}
