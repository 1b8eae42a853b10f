/* Answers the requests to /dev/kfd. */
#include <errno.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
#include "driver.h"

/* Requests are told apart by number alone, as their structures have grown from release to release. */
#define REQUEST(name) _IOC_NR(AMDKFD_IOC_##name)
/* Older headers lack these. */
enum { EXPORT_DMABUF = 0x24, RUNTIME_ENABLE = 0x25 };
struct export_request { uint64_t handle; uint32_t flags, fd; };

static int describe_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
    for (int gpu = 0; gpu < gpu_count() && gpu < request->num_of_nodes; gpu++)
        apertures[gpu] = (struct kfd_process_device_apertures){
            .lds_base = 1ull << 48, .lds_limit = 1ull << 48 | UINT32_MAX,
            .scratch_base = 2ull << 48, .scratch_limit = 2ull << 48 | UINT32_MAX,
            .gpuvm_base = 1 << 24, .gpuvm_limit = (1ull << 47) - 1, .gpu_id = FIRST_GPU_ID + gpu};
    request->num_of_nodes = gpu_count();
    return 0;
}

static int read_clocks(struct kfd_ioctl_get_clock_counters_args *clocks) {
    clocks->gpu_clock_counter = clocks->cpu_clock_counter = clocks->system_clock_counter = now();
    clocks->system_clock_freq = NS_PER_SECOND;
    return 0;
}

/* The file holds only the handle, for amdgpu_bo_import to read. */
static int export(struct export_request *request) {
    request->fd = memfd_create("null driver's buffer", MFD_CLOEXEC);
    return write(request->fd, &request->handle, sizeof request->handle) < 0 ? errno : 0;
}

static int set_xnack(struct kfd_ioctl_set_xnack_mode_args *request) {
    if (request->xnack_enabled > 0) return EPERM;
    request->xnack_enabled = 0;
    return 0;
}

static int answer(unsigned number, void *request) {
    switch (number) {
    case REQUEST(GET_VERSION):
        /* The first with which HSA offers virtual memory. */
        *(struct kfd_ioctl_get_version_args *)request = (struct kfd_ioctl_get_version_args){1, 15};
        return 0;
    case REQUEST(GET_PROCESS_APERTURES_NEW): return describe_apertures(request);
    case REQUEST(GET_CLOCK_COUNTERS): return read_clocks(request);
    case REQUEST(SET_XNACK_MODE): return set_xnack(request);

    case REQUEST(ALLOC_MEMORY_OF_GPU): return allocate(request);
    case REQUEST(FREE_MEMORY_OF_GPU): return release(*(uint64_t *)request);
    case EXPORT_DMABUF: return export(request);
    case REQUEST(AVAILABLE_MEMORY): {
        struct kfd_ioctl_get_available_memory_args *memory = request;
        memory->available = available_memory(memory->gpu_id);
        return 0;
    }
    case REQUEST(MAP_MEMORY_TO_GPU):
    case REQUEST(UNMAP_MEMORY_FROM_GPU): {
        struct kfd_ioctl_map_memory_to_gpu_args *mapping = request;
        mapping->n_success = mapping->n_devices;
        return 0;
    }

    case REQUEST(CREATE_EVENT): return create_event(request);
    case REQUEST(DESTROY_EVENT): return destroy_event(*(uint32_t *)request);
    case REQUEST(SET_EVENT): return set_event(*(uint32_t *)request);
    case REQUEST(RESET_EVENT): return reset_event(*(uint32_t *)request);
    case REQUEST(WAIT_EVENTS): return wait_for_events(request);

    case REQUEST(CREATE_QUEUE): return create_queue(request);
    case REQUEST(DESTROY_QUEUE): return destroy_queue(*(uint32_t *)request);

    case REQUEST(ACQUIRE_VM):
    case REQUEST(ALLOC_QUEUE_GWS):
    case REQUEST(GET_TILE_CONFIG):
    case REQUEST(SET_CU_MASK):
    case REQUEST(SET_MEMORY_POLICY):
    case REQUEST(SET_SCRATCH_BACKING_VA):
    case REQUEST(SET_TRAP_HANDLER):
    case REQUEST(UPDATE_QUEUE):
    case RUNTIME_ENABLE: return 0;
    default: return EINVAL;
    }
}

EXPORTED int ioctl(int fd, unsigned long command, ...) {
    va_list rest;
    va_start(rest, command);
    void *request = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(command) != AMDKFD_IOCTL_BASE || !is_device(fd)) return NEXT(ioctl)(fd, command, request);
    int error = answer(_IOC_NR(command), request);
    return error ? errno = error, -1 : 0;
}
