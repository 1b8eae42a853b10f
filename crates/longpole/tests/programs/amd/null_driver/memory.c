/* One sparse file is every device: the runtimes map pieces of it as they would the GPU's memory. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include "driver.h"

#define DEVICE_BYTES (1ull << 44)
#define GPU_BYTES (64ull << 30)
enum { PAGE = 4096, MOST_ALLOCATIONS = 1 << 16 };

/* `place` is an offset in the file, or where the host has memory that it lent to the GPU. */
static struct allocation { uint64_t address, bytes, place; uint32_t gpu_id, flags; } allocations[MOST_ALLOCATIONS];
/* Handles are indices, and 0 is none. */
static uint64_t handles_used = 1, next_offset = DOORBELL_BYTES;
static uint32_t mutex;
static int device = -1;

/* As with the real driver, a child has no part in its parent's GPU. */
static void forget(void) {
    memset(allocations, 0, handles_used * sizeof *allocations);
    handles_used = 1, mutex = 0, device = -1;
}

__attribute__((constructor)) static void forget_at_fork(void) { pthread_atfork(NULL, NULL, forget); }

int open_device(void) {
    lock(&mutex);
    if (device < 0 && ftruncate(device = memfd_create("null driver", MFD_CLOEXEC), DEVICE_BYTES)) device = -1;
    unlock(&mutex);
    return fcntl(device, F_DUPFD_CLOEXEC, 0);
}

bool is_device(int fd) {
    struct stat ours, theirs;
    return !fstat(device, &ours) && !fstat(fd, &theirs) && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static bool is_lent(const struct allocation *allocation) { return allocation->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR; }

int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
    lock(&mutex);
    uint64_t handle = 1;
    while (handle < MOST_ALLOCATIONS && allocations[handle].bytes) handle++;
    if (handle < MOST_ALLOCATIONS) {
        struct allocation *new = &allocations[handle];
        *new = (struct allocation){request->va_addr, request->size, request->mmap_offset, request->gpu_id, request->flags};
        if (!is_lent(new)) {
            request->mmap_offset = new->place = next_offset;
            next_offset += (new->bytes + PAGE - 1) / PAGE * PAGE;
        }
        if (handle == handles_used) handles_used++;
        request->handle = handle;
    }
    unlock(&mutex);
    return handle < MOST_ALLOCATIONS ? 0 : ENOMEM;
}

int release(uint64_t handle) {
    lock(&mutex);
    struct allocation old = allocations[handle];
    allocations[handle] = (struct allocation){0};
    unlock(&mutex);
    if (!is_lent(&old)) fallocate(device, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, old.place, old.bytes);
    return 0;
}

uint64_t available_memory(uint32_t gpu_id) {
    uint64_t used = 0;
    lock(&mutex);
    for (struct allocation *each = allocations; each < allocations + handles_used; each++)
        if (each->gpu_id == gpu_id && each->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) used += each->bytes;
    unlock(&mutex);
    return used < GPU_BYTES ? GPU_BYTES - used : 0;
}

uint64_t offset_in_device(uint64_t handle) { return allocations[handle].place; }

int map_at(uint64_t handle, uint64_t offset, uint64_t bytes, uint64_t address) {
    void *mapped = mmap((void *)address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, device, offset_in_device(handle) + offset);
    return mapped == MAP_FAILED ? errno : 0;
}

/* Only lent memory has one address for the GPU and another for the host. */
void *host_address(uint64_t gpu_address) {
    uint64_t address = gpu_address;
    lock(&mutex);
    for (struct allocation *each = allocations; each < allocations + handles_used; each++)
        if (is_lent(each) && gpu_address - each->address < each->bytes) address = each->place + (gpu_address - each->address);
    unlock(&mutex);
    return (void *)address;
}
