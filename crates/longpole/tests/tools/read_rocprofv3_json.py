"""Prints what a script sees in rocprofv3's JSON, by the look-ups that such scripts make."""

import gzip
import json
import re
import sys

ALWAYS_THERE = """kernel_dispatch hip_api hsa_api marker_api rccl_api memory_copy memory_allocation scratch_memory
    rocdecode_api rocjpeg_api pc_sample_host_trap pc_sample_stochastic""".split()
AGENT_KEYS = "type node_id logical_node_id gpu_index name product_name cu_count fw_version capability grid_max_dim uuid"
KERNEL_KEYS = "kernel_name formatted_kernel_name truncated_kernel_name sgpr_count arch_vgpr_count accum_vgpr_count"
WITH_MESSAGE = ("roctxMarkA", "roctxThreadRangeA", "roctxProcessRangeA")


def refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


path = sys.argv[1]
with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
    processes = json.loads(file.read().decode(), parse_constant=refuse)["rocprofiler-sdk-tool"]

totals: dict[str, dict[str, list[int]]] = {}
summaries: dict[str, dict[str, list[int]]] = {}
resolved = []
for process in processes:
    strings, metadata = process["strings"], process["metadata"]
    assert set(ALWAYS_THERE) <= set(process["buffer_records"])
    messages = {entry["key"]: entry["value"] for entry in strings["marker_api"]}
    agents = {agent["id"]["handle"]: agent for agent in process["agents"]}
    resolved.append([metadata[key] for key in ("pid", "init_time", "fini_time", "command")])
    resolved += [[agent[key] for key in AGENT_KEYS.split()] for agent in agents.values()]
    for entry in process["summary"]:
        rows = entry["stats"]["operations"]
        summaries[entry["domain"]] = {row["key"]: [row["value"]["count"], row["value"]["sum"]] for row in rows}
    for category, records in process["buffer_records"].items():
        for record in records:
            kind = strings["buffer_records"][record["kind"]]
            name = kind["operations"][record["operation"]]
            assert record.pop("size") > 0
            assert metadata["init_time"] <= record["start_timestamp"] <= record["end_timestamp"]
            if name in WITH_MESSAGE:
                name = messages[record["correlation_id"]["internal"]]
            if category == "kernel_dispatch":
                launch = record["dispatch_info"]
                symbol = process["kernel_symbols"][launch["kernel_id"]]
                assert symbol["kernel_id"] == launch["kernel_id"] > 0
                launch["agent_id"] = agents[launch["agent_id"]["handle"]]["node_id"]
                record["symbol"] = [symbol[key] for key in KERNEL_KEYS.split()]
                name = symbol["formatted_kernel_name"]
            elif category == "memory_allocation":
                assert re.fullmatch("0x[0-9a-f]{16}", record["address"])
                handle = record["agent_id"]["handle"]
                record["agent_id"] = None if "FREE" in name else agents[handle]["node_id"]
            elif category == "hip_api":
                record["operation"] = name
            figures = totals.setdefault(category, {}).setdefault(name, [0, 0])
            figures[0] += 1
            figures[1] += record["end_timestamp"] - record["start_timestamp"]
            resolved.append(record)

records = sorted(json.dumps(record, sort_keys=True) for record in resolved)
print(json.dumps({"totals": totals, "summaries": summaries, "records": records}))
