/* What the runtimes ask of libdrm. A device is its descriptor, and a buffer is its handle in KFD. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include "driver.h"

EXPORTED int drmOpenRender(int minor) { return open_device(); }
EXPORTED int drmClose(int fd) { return close(fd); }

EXPORTED int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, amdgpu_device_handle *device) {
    *major = 3, *minor = 57, *device = (amdgpu_device_handle)(intptr_t)open_device();
    return 0;
}

EXPORTED int amdgpu_device_get_fd(amdgpu_device_handle device) { return (intptr_t)device; }
EXPORTED int amdgpu_device_deinitialize(amdgpu_device_handle device) { return close((intptr_t)device); }
EXPORTED const char *amdgpu_get_marketing_name(amdgpu_device_handle device) { return "AMD Instinct MI210"; }

EXPORTED int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info *info) {
    *info = (struct amdgpu_gpu_info){.asic_id = 0x740f, .family_id = AMDGPU_FAMILY_AI, .gpu_counter_freq = NS_PER_SECOND / 1000};
    return 0;
}

EXPORTED int amdgpu_bo_import(amdgpu_device_handle device, enum amdgpu_bo_handle_type type, uint32_t fd, struct amdgpu_bo_import_result *result) {
    return pread(fd, &result->buf_handle, sizeof result->buf_handle, 0) < 0 ? -errno : 0;
}

EXPORTED int amdgpu_bo_export(amdgpu_bo_handle buffer, enum amdgpu_bo_handle_type type, uint32_t *handle) {
    *handle = (uintptr_t)buffer;
    return 0;
}

EXPORTED int amdgpu_bo_free(amdgpu_bo_handle buffer) { return 0; }

EXPORTED int amdgpu_bo_va_op(amdgpu_bo_handle buffer, uint64_t offset, uint64_t bytes, uint64_t address, uint64_t flags, uint32_t operation) {
    if (operation == AMDGPU_VA_OP_MAP) return -map_at((uintptr_t)buffer, offset, bytes, address);
    /* The addresses stay reserved. */
    return mmap((void *)address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED ? -errno : 0;
}

EXPORTED int drmCommandWriteRead(int fd, unsigned long command, void *request, unsigned long bytes) {
    if (command != DRM_AMDGPU_GEM_MMAP) return -EINVAL;
    union drm_amdgpu_gem_mmap *mapping = request;
    mapping->out.addr_ptr = offset_in_device(mapping->in.handle);
    return 0;
}
