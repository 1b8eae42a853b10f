/* Stands in for the driver's questions about graphs. A graph is a list of nodes that ends with an empty one. */
#include <cuda.h>

struct CUgraphNode_st { CUgraphNodeType type; CUdeviceptr address; size_t bytes; struct CUgraphNode_st *child; };

#ifndef ONLY_TYPES
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    size_t found = 0;
    for (CUgraphNode node = (CUgraphNode)graph; node->type != CU_GRAPH_NODE_TYPE_EMPTY; node++, found++)
        if (nodes) nodes[found] = node;
    *count = found;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { *type = node->type; return CUDA_SUCCESS; }
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) { *graph = (CUgraph)node->child; return CUDA_SUCCESS; }
CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address) { *address = node->address; return CUDA_SUCCESS; }

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    *parameters = (CUDA_MEM_ALLOC_NODE_PARAMS){.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}, .bytesize = node->bytes, .dptr = node->address};
    return CUDA_SUCCESS;
}
#endif
