#!/usr/bin/env bash
# Builds, in the current folder, libnull_driver.so with its topology, and the HIP programs.
# The argument is the prefix of a HIP runtime. Run a program as: LD_PRELOAD=$PWD/libnull_driver.so ./known basic
set -euo pipefail
hip=$(realpath "$1")
here=$(dirname "$(realpath "$0")")

"$here/null_driver/topology.sh" topology/1 1
"$here/null_driver/topology.sh" topology/2 2

# The kernel's header for KFD asks for libdrm's under another name.
mkdir -p include
ln -sfn "$hip/include/libdrm" include/drm
gcc -O1 -g -Wall -shared -fPIC -fvisibility=hidden -fno-delete-null-pointer-checks -D_GNU_SOURCE \
    -DTOPOLOGIES="\"$PWD/topology\"" -Iinclude -idirafter "$hip/include" "$here"/null_driver/*.c -o libnull_driver.so

gcc -g -Wall -Wa,-I"$here" "$here/known.c" -L"$hip/lib" -Wl,-rpath,"$hip/lib" -lamdhip64 -o known
gcc -g -Wall -Wa,-I"$here" "$here/opens_hip.c" -o opens_hip
