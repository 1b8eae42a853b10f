#!/usr/bin/env bash
# Writes what KFD shows in sysfs for one CPU and some MI210 cards. Arguments: a folder, the number of cards.
set -euo pipefail
gpus=$2
mkdir -p "$1"
cd "$1"

# Arguments: a folder, then keys and values.
properties() {
    mkdir -p "$1"
    printf '%s %s\n' "${@:2}" >"$1/properties"
}

pcie_link() {
    properties "nodes/$1/io_links/$3" type 2 version_major 0 version_minor 0 node_from "$1" node_to "$2" weight 20 \
        min_latency 0 max_latency 0 min_bandwidth 312 max_bandwidth 64000 recommended_transfer_size 0 flags 1
}

cache() {
    properties "$1" processor_id_low "$2" level "$3" size "$4" cache_line_size 64 cache_lines_per_tag 0 association 0 latency 0 type 9
    echo 'sibling_map 1,0,0,0,0,0,0,0' >>"$1/properties"
}

echo 1 >generation_id
printf '%s 0\n' platform_oem platform_id platform_rev >system_properties

properties nodes/0 cpu_cores_count "$(nproc)" simd_count 0 mem_banks_count 1 caches_count 0 io_links_count "$gpus" p2p_links_count 0 \
    cpu_core_id_base 0 simd_id_base 0 max_waves_per_simd 0 lds_size_in_kb 0 gds_size_in_kb 0 num_gws 0 wave_front_size 0 \
    array_count 0 simd_arrays_per_engine 0 cu_per_simd_array 0 simd_per_cu 0 max_slots_scratch_cu 0 gfx_target_version 0 \
    vendor_id 0 device_id 0 location_id 0 domain 0 drm_render_minor 0 hive_id 0 num_sdma_engines 0 num_sdma_xgmi_engines 0 \
    num_sdma_queues_per_engine 0 num_cp_queues 0 max_engine_clk_ccompute 3000
properties nodes/0/mem_banks/0 heap_type 0 size_in_bytes $((16 << 30)) flags 0 width 72 mem_clk_max 3200
echo 0 >nodes/0/gpu_id
echo >nodes/0/name

for ((node = 1; node <= gpus; node++)); do
    simd_id=$((0x80001000 + (node - 1) * 104))
    properties "nodes/$node" cpu_cores_count 0 simd_count 416 mem_banks_count 1 caches_count 2 io_links_count 1 p2p_links_count $((gpus - 1)) \
        cpu_core_id_base 0 simd_id_base $simd_id max_waves_per_simd 8 lds_size_in_kb 64 gds_size_in_kb 0 num_gws 64 wave_front_size 64 \
        array_count 8 simd_arrays_per_engine 1 cu_per_simd_array 14 simd_per_cu 4 max_slots_scratch_cu 32 gfx_target_version 90010 \
        vendor_id $((0x1002)) device_id $((0x740f)) location_id $((0x300 + (node - 1) * 0x4000)) domain 0 drm_render_minor $((127 + node)) \
        hive_id 0 num_sdma_engines 2 num_sdma_xgmi_engines 0 num_sdma_queues_per_engine 8 num_cp_queues 24 \
        max_engine_clk_fcompute 1700 local_mem_size 0 fw_version 78 capability $((0x2437a280)) debug_prop 470 sdma_fw_version 8 \
        unique_id $((0x5eed00000000a000 + node)) num_xcc 1 max_engine_clk_ccompute 3000
    properties "nodes/$node/mem_banks/0" heap_type 1 size_in_bytes $((64 << 30)) flags 0 width 4096 mem_clk_max 1600
    cache "nodes/$node/caches/0" $simd_id 1 16
    cache "nodes/$node/caches/1" $simd_id 2 8192
    pcie_link 0 $node $((node - 1))
    pcie_link $node 0 0
    ((gpus == 1)) || properties "nodes/$node/p2p_links/0" type 2 version_major 0 version_minor 0 node_from $node node_to $((3 - node)) \
        weight 40 min_latency 0 max_latency 0 min_bandwidth 312 max_bandwidth 64000 recommended_transfer_size 0 flags 1
    echo $((1000 + node)) >"nodes/$node/gpu_id"
    echo aldebaran >"nodes/$node/name"
done
