#!/usr/bin/env bash
# Builds, in the current folder, both releases of the double, and the players. The argument is the folder of AMD's headers.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cc() { gcc -g -Wall -Werror "$@"; }

sdk=(-shared -fPIC "-Wl,-z,now" -D__HIP_PLATFORM_AMD__ -isystem "$1" "$here"/{services,measurements,play}.c)
cc "${sdk[@]}" -o librocprofiler-sdk.so.1
cc "${sdk[@]}" -DSDK_0_6 -o librocprofiler-sdk.so.0
cc -shared -fPIC "$here/register.c" -Wl,-soname,librocprofiler-register.so.0 -o librocprofiler-register.so.0

linked=(-DLINKED "$here/player.c" librocprofiler-register.so.0 "-Wl,-rpath,\$ORIGIN/rocm")
cc "${linked[@]}" -o player
cc "${linked[@]}" -DEXPORTS_TOOL -rdynamic -o player_with_tool
cc "$here/player.c" -o player_that_opens
