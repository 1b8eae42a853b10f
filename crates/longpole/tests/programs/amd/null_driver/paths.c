/* Makes the driver's devices and its folder in sysfs appear. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include "driver.h"

static const char *after(const char *path, const char *prefix) {
    return path && !strncmp(path, prefix, strlen(prefix)) ? path + strlen(prefix) : NULL;
}

static const char *redirect(const char *path, char moved[PATH_MAX]) {
    const char *rest = after(path, "/sys/class/kfd/kfd/topology") ?: after(path, "/sys/devices/virtual/kfd/kfd/topology");
    if (!rest) return path;
    snprintf(moved, PATH_MAX, "%s/%d%s", TOPOLOGIES, gpu_count(), rest);
    return moved;
}

static bool names_device(const char *path) { return after(path, "/dev/kfd") || after(path, "/dev/dri/renderD"); }

#define REDIRECTED(type, name, parameters, ...) \
    EXPORTED type name parameters { \
        char moved[PATH_MAX]; \
        path = redirect(path, moved); \
        return NEXT(name)(__VA_ARGS__); \
    }

REDIRECTED(FILE *, fopen, (const char *path, const char *mode), path, mode)
REDIRECTED(FILE *, fopen64, (const char *path, const char *mode), path, mode)
REDIRECTED(DIR *, opendir, (const char *path), path)
REDIRECTED(int, access, (const char *path, int mode), path, mode)
REDIRECTED(int, stat, (const char *path, struct stat *status), path, status)
REDIRECTED(int, stat64, (const char *path, struct stat64 *status), path, status)
REDIRECTED(int, lstat, (const char *path, struct stat *status), path, status)
REDIRECTED(int, lstat64, (const char *path, struct stat64 *status), path, status)
REDIRECTED(int, statx, (int folder, const char *path, int flags, unsigned mask, struct statx *status), folder, path, flags, mask, status)

#define OPENER(name, parameters, ...) \
    EXPORTED int name parameters { \
        if (names_device(path)) return open_device(); \
        char moved[PATH_MAX]; \
        va_list rest; \
        va_start(rest, flags); \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest); \
        path = redirect(path, moved); \
        return NEXT(name)(__VA_ARGS__, mode); \
    }

OPENER(open, (const char *path, int flags, ...), path, flags)
OPENER(open64, (const char *path, int flags, ...), path, flags)
OPENER(openat, (int folder, const char *path, int flags, ...), folder, path, flags)
OPENER(openat64, (int folder, const char *path, int flags, ...), folder, path, flags)
