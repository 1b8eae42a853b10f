/* A CUPTI client that asks for every call and for the records that longpole asks for, and keeps nothing. */
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) if (call) fprintf(stderr, "%s failed\n", #call), abort()

enum { BUFFER_BYTES = 1 << 20 };

static void on_call(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {}

static void lend(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = malloc(BUFFER_BYTES), *bytes = BUFFER_BYTES, *most_records = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid) { free(buffer); }

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    CHECK(cuptiSubscribe(&subscriber, on_call, NULL));
    CHECK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API));
    CHECK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
    CHECK(cuptiActivityRegisterCallbacks(lend, take_back));
    CUpti_ActivityKind kinds[] = {
        CUPTI_ACTIVITY_KIND_DEVICE, CUPTI_ACTIVITY_KIND_CONTEXT, CUPTI_ACTIVITY_KIND_STREAM, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
        CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_MEMORY2};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) CHECK(cuptiActivityEnable(kinds[i]));
    return 1;
}
