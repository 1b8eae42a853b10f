#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("io");
    nvtxEventAttributes_t read = {.version = NVTX_VERSION, .size = sizeof read, .category = 3};
    read.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    read.message.registered = nvtxDomainRegisterStringA(domain, "read");
    read.payloadType = NVTX_PAYLOAD_TYPE_INT32;
    read.payload.iValue = -42;

    nvtxNameOsThreadA(getpid(), "a name longer than the kernel's");
    /* Each domain has its own stack, so these two overlap in part. */
    nvtxRangePushW(L"w\u00efde");
    nvtxDomainRangePushEx(domain, &read);
    usleep(10000);
    nvtxRangePop();
    usleep(30000);
    nvtxDomainRangePop(domain);

    nvtxRangeEnd(nvtxRangeStartA("started"));
    nvtxMarkA("mark");
    nvtxRangePop();
    nvtxRangePushA("never popped");
}
