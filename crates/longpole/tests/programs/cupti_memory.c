/* The stand-in for libcupti, playing the kind of memory that KIND names on its second GPU. With COVERED,
 * CUPTI makes records of its own for virtual memory and graphs. The comments give the bytes held. */
#define MORE_NAMES \
    DRIVER_NAME(cuMemCreate), DRIVER_NAME(cuMemRelease), DRIVER_NAME(cuMemMap), DRIVER_NAME(cuMemUnmap), DRIVER_NAME(cuMemRetainAllocationHandle), \
    RUNTIME_NAME(cudaMallocAsync_v11020), RUNTIME_NAME(cudaFreeAsync_v11020), RUNTIME_NAME(cudaFree_v3020), RUNTIME_NAME(cudaGraphLaunch_v10000), \
    RUNTIME_NAME(cudaStreamBeginCapture_v10000), RUNTIME_NAME(cudaStreamEndCapture_v10000), RUNTIME_NAME(cudaGraphInstantiate_v12000)
#include "cupti_double.c"
#define ONLY_TYPES
#include "cuda_graphs_double.c"

static struct CUctx_st context = {1, 7, 8};
static struct CUstream_st stream = {11, &context};

/* Of the latest call. */
#define RECORD(operation, at, size) \
    ADD(MEMORY, .kind = CUPTI_ACTIVITY_KIND_MEMORY2, .memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_##operation, \
        .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .address = at, .bytes = size, .timestamp = now(), .deviceId = 1, .correlationId = correlation)
#define PERHAPS(...) if (getenv("COVERED")) RECORD(__VA_ARGS__)

static void create(CUmemGenericAllocationHandle handle, size_t bytes, CUmemLocationType where, int result) {
    DRIVER(result, cuMemCreate, .handle = &handle, .size = bytes, .prop = &(CUmemAllocationProp){.location = {where, 1}});
    if (!result) PERHAPS(ALLOCATION, handle, bytes);
}

static void map(CUdeviceptr at, size_t bytes, CUmemGenericAllocationHandle handle) {
    DRIVER(0, cuMemMap, .ptr = at, .size = bytes, .handle = handle);
    PERHAPS(ALLOCATION, at, bytes);
}

static void virtual_memory(void) {
    CUmemGenericAllocationHandle retained = 0x200;
    create(0x100, 1000, CU_MEM_LOCATION_TYPE_DEVICE, 0);     /* 1000 */
    map(0x10000, 1000, 0x100), map(0x20000, 1000, 0x100);
    DRIVER(0, cuMemRelease, .handle = 0x100);
    create(0x100, 200, CU_MEM_LOCATION_TYPE_DEVICE, 0);      /* 1200, with the first one's handle */
    DRIVER(0, cuMemUnmap, .ptr = 0x20000, .size = 1000);
    create(0x200, 30, CU_MEM_LOCATION_TYPE_DEVICE, 0);       /* 1230 */
    create(0x300, 99999, CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_OUT_OF_MEMORY);
    map(0x10000 + 1000, 30, 0x200);
    DRIVER(0, cuMemRetainAllocationHandle, .handle = &retained, .addr = (void *)0x10000 + 1010);
    DRIVER(0, cuMemRelease, .handle = 0x200);
    DRIVER(0, cuMemRelease, .handle = 0x100);                /* 1030 */
    DRIVER(0, cuMemUnmap, .ptr = 0x10000, .size = 1030);     /* 30 */
    PERHAPS(RELEASE, 0x10000, 1030);
    create(0x400, 4, CU_MEM_LOCATION_TYPE_DEVICE, 0);        /* 34 */
    create(0x500, 77, 2 /* the host */, 0);
    /* Another process's memory. */
    map(0x30000, 5000, 0x600);
    DRIVER(0, cuMemRelease, .handle = 0x600);
}

static void graphs(void) {
    enum { ALLOCATE = CU_GRAPH_NODE_TYPE_MEM_ALLOC, FREE = CU_GRAPH_NODE_TYPE_MEM_FREE, END = CU_GRAPH_NODE_TYPE_EMPTY };
    struct CUgraphNode_st child[] = {{ALLOCATE, 0x3000, 50}, {END}};
    struct CUgraphNode_st nodes[] = {
        {ALLOCATE, 0x1000, 600}, {CU_GRAPH_NODE_TYPE_KERNEL}, {FREE, 0x1000}, {ALLOCATE, 0x1000, 400}, {ALLOCATE, 0x2000, 300},
        {FREE, 0x1000}, {CU_GRAPH_NODE_TYPE_GRAPH, .child = child}, {END}};
    RUNTIME(0, cudaMallocAsync_v11020, .hStream = &stream);  /* 7 */
    RECORD(ALLOCATION, 0x9000, 7);
    RUNTIME(0, cudaStreamBeginCapture_v10000, .stream = &stream);
    RUNTIME(0, cudaMallocAsync_v11020, .hStream = &stream);
    PERHAPS(ALLOCATION, 0x2000, 300);
    RUNTIME(0, cudaStreamEndCapture_v10000, .stream = &stream);
    cudaGraphExec_t executable = (cudaGraphExec_t)0x50;
    RUNTIME(0, cudaGraphInstantiate_v12000, .pGraphExec = &executable, .graph = (cudaGraph_t)nodes);
    /* The second launch frees what the first has left. */
    for (int i = 0; i < 2; i++) {
        RUNTIME(0, cudaGraphLaunch_v10000, .graphExec = executable);  /* 607, 7, 407, 707, 307, 357 */
        PERHAPS(ALLOCATION, 0x2000, 300);
    }
    RUNTIME(0, cudaFreeAsync_v11020, .devPtr = (void *)0x2000, .hStream = &stream);  /* 57 */
    PERHAPS(RELEASE, 0x2000, 300);
    RUNTIME(0, cudaFree_v3020, .devPtr = (void *)0x9000);    /* 50 */
    RECORD(RELEASE, 0x9000, 7);
}

void play(void) {
    start_runtime();
    current = &context;
    ADD(DEVICE, .kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = 1, .uuid = {{2}}, .name = "Second GPU");
    strcmp(getenv("KIND"), "graphs") ? virtual_memory() : graphs();
}
