#!/bin/sh
# Stands in for ssh: runs a command as if on the host 127.0.0.N, which is named nodeN, has its own
# /dev/shm and cache, and was started N * 1000 seconds before this one.
while [ "${1#-}" != "$1" ]; do shift; done
number=${1##*.}
shift
# A traced process keeps its children traced, which no server does. So one outside the trace runs
# the command, if it listens at this pipe.
if [ -n "$LONGPOLE_SPOOL" ] && [ -p "$TMPDIR/server" ]; then
    printf '%s\n' "$*" >"$TMPDIR/job$number"
    echo "$number" >"$TMPDIR/server"
    exit
fi
exec env -i PATH="$PATH" TMPDIR="$TMPDIR" XDG_CACHE_HOME="$XDG_CACHE_HOME" \
    unshare --map-root-user --uts --mount --time --boottime "${number}000" --fork sh -c "
        hostname node$number
        mount -t tmpfs -o size=64m shm /dev/shm
        mkdir -p $XDG_CACHE_HOME && mount -t tmpfs -o mode=700 cache $XDG_CACHE_HOME
        $*"
