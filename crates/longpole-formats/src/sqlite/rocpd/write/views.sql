-- The views that users of rocprofv3 query. Their names, columns and units are an interface.
-- An id means something only together with its guid.

CREATE VIEW processes AS
SELECT node.id AS nid, node.machine_id, node.system_name, node.hostname,
  node.release AS system_release, node.version AS system_version, process.guid, process.ppid,
  process.pid, process.init, process.start, process.end, process.fini, process.command
FROM rocpd_info_process process
  JOIN rocpd_info_node node ON (node.guid, node.id) = (process.guid, process.nid);

CREATE VIEW threads AS
SELECT node.id AS nid, node.machine_id, node.system_name, node.hostname,
  node.release AS system_release, node.version AS system_version, process.guid, process.ppid,
  process.pid, thread.tid, thread.start, thread.end, thread.name
FROM rocpd_info_thread thread
  JOIN rocpd_info_process process ON (process.guid, process.id) = (thread.guid, thread.pid)
  JOIN rocpd_info_node node ON (node.guid, node.id) = (thread.guid, thread.nid);

CREATE VIEW code_objects AS
SELECT code.id, code.guid, code.nid, process.pid, agent.absolute_index AS agent_abs_index,
  code.uri, code.load_base, code.load_size, code.load_delta,
  code.storage_type AS storage_type_str, json_extract(code.extdata, '$.size') AS code_object_size,
  json_extract(code.extdata, '$.storage_type') AS storage_type,
  json_extract(code.extdata, '$.memory_base') AS memory_base,
  json_extract(code.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object code
  JOIN rocpd_info_process process ON (process.guid, process.id) = (code.guid, code.pid)
  JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (code.guid, code.agent_id);

CREATE VIEW kernel_symbols AS
SELECT symbol.id, symbol.guid, symbol.nid, process.pid, symbol.code_object_id, symbol.kernel_name,
  symbol.display_name, symbol.kernel_object, symbol.kernarg_segment_size,
  symbol.kernarg_segment_alignment, symbol.group_segment_size, symbol.private_segment_size,
  symbol.sgpr_count, symbol.arch_vgpr_count, symbol.accum_vgpr_count,
  json_extract(symbol.extdata, '$.size') AS kernel_symbol_size,
  json_extract(symbol.extdata, '$.kernel_id') AS kernel_id,
  json_extract(symbol.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
  json_extract(symbol.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
  json_extract(symbol.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
  json_extract(symbol.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
  json_extract(symbol.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol symbol
  JOIN rocpd_info_process process ON (process.guid, process.id) = (symbol.guid, symbol.pid);

CREATE VIEW regions AS
SELECT region.id, region.guid, kind.string AS category, label.string AS name, region.nid,
  process.pid, thread.tid, region.start, region.end, region.end - region.start AS duration,
  region.event_id, event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id,
  event.extdata, event.call_stack, event.line_info
FROM rocpd_region region
  JOIN rocpd_info_process process ON (process.guid, process.id) = (region.guid, region.pid)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (region.guid, region.tid)
  JOIN rocpd_string label ON (label.guid, label.id) = (region.guid, region.name_id)
  JOIN rocpd_event event ON (event.guid, event.id) = (region.guid, region.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id);

CREATE VIEW samples AS
SELECT sample.id, sample.guid, kind.string AS category, label.string AS name, track.nid,
  process.pid, thread.tid, sample.timestamp, sample.event_id, event.stack_id,
  event.parent_stack_id, event.correlation_id AS corr_id, event.extdata, event.call_stack,
  event.line_info
FROM rocpd_sample sample
  JOIN rocpd_track track ON (track.guid, track.id) = (sample.guid, sample.track_id)
  JOIN rocpd_info_process process ON (process.guid, process.id) = (track.guid, track.pid)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (track.guid, track.tid)
  LEFT JOIN rocpd_string label ON (label.guid, label.id) = (track.guid, track.name_id)
  JOIN rocpd_event event ON (event.guid, event.id) = (sample.guid, sample.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id);

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "END",
  0 AS duration, event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS
SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW region_args AS
SELECT region.id, region.guid, region.nid, process.pid, arg.type, arg.name, arg.value
FROM rocpd_region region
  JOIN rocpd_info_process process ON (process.guid, process.id) = (region.guid, region.pid)
  JOIN rocpd_arg arg USING (guid, event_id);

CREATE VIEW events_args AS
SELECT arg.event_id, kind.string AS category, event.stack_id, event.parent_stack_id,
  event.correlation_id, arg.position AS arg_position, arg.type AS arg_type, arg.name AS arg_name,
  arg.value AS arg_value, event.call_stack, event.line_info, arg.extdata
FROM rocpd_arg arg
  JOIN rocpd_event event ON (event.guid, event.id) = (arg.guid, arg.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id);

CREATE VIEW stream_args AS
SELECT arg.id AS argument_id, arg.event_id, arg.position AS arg_position, arg.type AS arg_type,
  arg.value AS arg_value, stream.id AS stream_id, stream.nid, process.pid,
  stream.name AS stream_name, stream.extdata
FROM rocpd_arg arg
  JOIN rocpd_info_stream stream
    ON (stream.guid, stream.id) = (arg.guid, json_extract(arg.extdata, '$.stream_id'))
  JOIN rocpd_info_process process ON (process.guid, process.id) = (stream.guid, stream.pid)
WHERE arg.name = 'stream';

CREATE VIEW kernels AS
SELECT launch.id, launch.guid, thread.tid, kind.string AS category, marker.string AS region,
  symbol.display_name AS name, launch.nid, process.pid, agent.absolute_index AS agent_abs_index,
  agent.logical_index AS agent_log_index, agent.type_index AS agent_type_index,
  agent.type AS agent_type, symbol.code_object_id, launch.kernel_id, launch.dispatch_id,
  launch.stream_id, launch.queue_id, queue.name AS queue, stream.name AS stream, launch.start,
  launch.end, launch.end - launch.start AS duration, launch.grid_size_x AS grid_x,
  launch.grid_size_y AS grid_y, launch.grid_size_z AS grid_z,
  launch.workgroup_size_x AS workgroup_x, launch.workgroup_size_y AS workgroup_y,
  launch.workgroup_size_z AS workgroup_z, launch.group_segment_size AS lds_size,
  launch.private_segment_size AS scratch_size, symbol.arch_vgpr_count AS vgpr_count,
  symbol.accum_vgpr_count, symbol.sgpr_count, symbol.group_segment_size AS static_lds_size,
  symbol.private_segment_size AS static_scratch_size, event.stack_id, event.parent_stack_id,
  event.correlation_id AS corr_id
FROM rocpd_kernel_dispatch launch
  JOIN rocpd_info_process process ON (process.guid, process.id) = (launch.guid, launch.pid)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (launch.guid, launch.tid)
  JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (launch.guid, launch.agent_id)
  JOIN rocpd_info_kernel_symbol symbol ON (symbol.guid, symbol.id) = (launch.guid, launch.kernel_id)
  JOIN rocpd_event event ON (event.guid, event.id) = (launch.guid, launch.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id)
  LEFT JOIN rocpd_string marker ON (marker.guid, marker.id) = (launch.guid, launch.region_name_id)
  LEFT JOIN rocpd_info_queue queue ON (queue.guid, queue.id) = (launch.guid, launch.queue_id)
  LEFT JOIN rocpd_info_stream stream ON (stream.guid, stream.id) = (launch.guid, launch.stream_id);

CREATE VIEW memory_copies AS
SELECT copy.id, copy.guid, kind.string AS category, copy.nid, process.pid, thread.tid, copy.start,
  copy.end, copy.end - copy.start AS duration, label.string AS name, marker.string AS region_name,
  copy.stream_id, copy.queue_id, stream.name AS stream_name, queue.name AS queue_name, copy.size,
  target.name AS dst_device, target.absolute_index AS dst_agent_abs_index,
  target.logical_index AS dst_agent_log_index, target.type_index AS dst_agent_type_index,
  target.type AS dst_agent_type, copy.dst_address, source.name AS src_device,
  source.absolute_index AS src_agent_abs_index, source.logical_index AS src_agent_log_index,
  source.type_index AS src_agent_type_index, source.type AS src_agent_type, copy.src_address,
  event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id
FROM rocpd_memory_copy copy
  JOIN rocpd_info_process process ON (process.guid, process.id) = (copy.guid, copy.pid)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (copy.guid, copy.tid)
  JOIN rocpd_string label ON (label.guid, label.id) = (copy.guid, copy.name_id)
  JOIN rocpd_info_agent target ON (target.guid, target.id) = (copy.guid, copy.dst_agent_id)
  JOIN rocpd_info_agent source ON (source.guid, source.id) = (copy.guid, copy.src_agent_id)
  JOIN rocpd_event event ON (event.guid, event.id) = (copy.guid, copy.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id)
  LEFT JOIN rocpd_string marker ON (marker.guid, marker.id) = (copy.guid, copy.region_name_id)
  LEFT JOIN rocpd_info_queue queue ON (queue.guid, queue.id) = (copy.guid, copy.queue_id)
  LEFT JOIN rocpd_info_stream stream ON (stream.guid, stream.id) = (copy.guid, copy.stream_id);

-- Scratch memory is among them.
CREATE VIEW memory_allocations AS
SELECT memory.id, memory.guid, kind.string AS category, memory.nid, process.pid, thread.tid,
  memory.start, memory.end, memory.end - memory.start AS duration, memory.type, memory.level,
  agent.name AS agent_name, agent.absolute_index AS agent_abs_index,
  agent.logical_index AS agent_log_index, agent.type_index AS agent_type_index,
  agent.type AS agent_type, memory.address, memory.size, memory.queue_id,
  queue.name AS queue_name, memory.stream_id, stream.name AS stream_name, event.stack_id,
  event.parent_stack_id, event.correlation_id AS corr_id
FROM rocpd_memory_allocate memory
  JOIN rocpd_info_process process ON (process.guid, process.id) = (memory.guid, memory.pid)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (memory.guid, memory.tid)
  JOIN rocpd_event event ON (event.guid, event.id) = (memory.guid, memory.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id)
  LEFT JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (memory.guid, memory.agent_id)
  LEFT JOIN rocpd_info_queue queue ON (queue.guid, queue.id) = (memory.guid, memory.queue_id)
  LEFT JOIN rocpd_info_stream stream ON (stream.guid, stream.id) = (memory.guid, memory.stream_id);

CREATE VIEW scratch_memory AS
SELECT memory.id, memory.guid, memory.nid, process.pid, memory.type AS operation,
  agent.name AS agent_name, agent.absolute_index AS agent_abs_index,
  agent.logical_index AS agent_log_index, agent.type_index AS agent_type_index,
  agent.type AS agent_type, memory.queue_id, thread.tid,
  json_extract(memory.extdata, '$.flags') AS alloc_flags, memory.start, memory.end,
  memory.end - memory.start AS duration, memory.size, memory.address, event.correlation_id,
  event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id, kind.string AS category,
  event.extdata AS event_extdata
FROM rocpd_memory_allocate memory
  JOIN rocpd_info_process process ON (process.guid, process.id) = (memory.guid, memory.pid)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (memory.guid, memory.tid)
  JOIN rocpd_event event ON (event.guid, event.id) = (memory.guid, memory.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id)
  LEFT JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (memory.guid, memory.agent_id)
WHERE memory.level = 'SCRATCH'
ORDER BY memory.start;

CREATE VIEW pmc_info AS
SELECT counter.id, counter.guid, counter.nid, process.pid,
  agent.absolute_index AS agent_abs_index, counter.is_constant, counter.is_derived, counter.name,
  counter.description, counter.block, counter.expression
FROM rocpd_info_pmc counter
  JOIN rocpd_info_process process ON (process.guid, process.id) = (counter.guid, counter.pid)
  JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (counter.guid, counter.agent_id);

CREATE VIEW pmc_events AS
SELECT reading.id, reading.guid, reading.pmc_id, reading.event_id, kind.string AS category,
  symbol.display_name AS name, launch.nid, process.pid, launch.dispatch_id, launch.start,
  launch.end, launch.end - launch.start AS duration, counter.name AS counter_name,
  reading.value AS counter_value
FROM rocpd_pmc_event reading
  JOIN rocpd_kernel_dispatch launch USING (guid, event_id)
  JOIN rocpd_info_pmc counter ON (counter.guid, counter.id) = (reading.guid, reading.pmc_id)
  JOIN rocpd_info_process process ON (process.guid, process.id) = (launch.guid, launch.pid)
  JOIN rocpd_info_kernel_symbol symbol ON (symbol.guid, symbol.id) = (launch.guid, launch.kernel_id)
  JOIN rocpd_event event ON (event.guid, event.id) = (launch.guid, launch.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id);

-- Readings are summed over the hardware's instances before they are stored.
CREATE VIEW counters_collection AS
SELECT reading.id, reading.guid, launch.dispatch_id, launch.kernel_id, launch.event_id,
  event.correlation_id, event.stack_id, event.parent_stack_id, process.pid, thread.tid,
  launch.agent_id, agent.absolute_index AS agent_abs_index,
  agent.logical_index AS agent_log_index, agent.type_index AS agent_type_index,
  agent.type AS agent_type, launch.queue_id, launch.grid_size_x, launch.grid_size_y,
  launch.grid_size_z, launch.grid_size_x * launch.grid_size_y * launch.grid_size_z AS grid_size,
  symbol.display_name AS kernel_name, marker.string AS kernel_region, launch.workgroup_size_x,
  launch.workgroup_size_y, launch.workgroup_size_z,
  launch.workgroup_size_x * launch.workgroup_size_y * launch.workgroup_size_z AS workgroup_size,
  launch.group_segment_size AS lds_block_size, launch.private_segment_size AS scratch_size,
  symbol.arch_vgpr_count AS vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count,
  counter.name AS counter_name, counter.symbol AS counter_symbol, counter.component,
  counter.description, counter.block, counter.expression, counter.value_type,
  counter.id AS counter_id, reading.value, launch.start, launch.end, counter.is_constant,
  counter.is_derived, launch.end - launch.start AS duration, kind.string AS category, launch.nid,
  event.extdata, symbol.code_object_id
FROM rocpd_pmc_event reading
  JOIN rocpd_kernel_dispatch launch USING (guid, event_id)
  JOIN rocpd_info_pmc counter ON (counter.guid, counter.id) = (reading.guid, reading.pmc_id)
  JOIN rocpd_info_process process ON (process.guid, process.id) = (launch.guid, launch.pid)
  JOIN rocpd_info_kernel_symbol symbol ON (symbol.guid, symbol.id) = (launch.guid, launch.kernel_id)
  JOIN rocpd_info_thread thread ON (thread.guid, thread.id) = (launch.guid, launch.tid)
  JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (launch.guid, launch.agent_id)
  JOIN rocpd_event event ON (event.guid, event.id) = (launch.guid, launch.event_id)
  LEFT JOIN rocpd_string kind ON (kind.guid, kind.id) = (event.guid, event.category_id)
  LEFT JOIN rocpd_string marker ON (marker.guid, marker.id) = (launch.guid, launch.region_name_id)
ORDER BY reading.guid, launch.dispatch_id, counter.name;

-- These two are in microseconds, and their average is rounded down to a nanosecond.
CREATE VIEW top_kernels AS
WITH totals AS (
  SELECT symbol.display_name AS name, count(*) AS calls, sum(launch.end - launch.start) AS ns
  FROM rocpd_kernel_dispatch launch
    JOIN rocpd_info_kernel_symbol symbol ON (symbol.guid, symbol.id) = (launch.guid, launch.kernel_id)
  GROUP BY 1
)
SELECT name, calls AS total_calls, ns / 1000.0 AS total_duration, ns / calls / 1000.0 AS average,
  ns * 100.0 / (SELECT sum(ns) FROM totals) AS percentage
FROM totals
ORDER BY ns DESC;

CREATE VIEW top AS
WITH named AS (
  SELECT guid, name_id, start, "end" FROM rocpd_region
  UNION ALL SELECT guid, name_id, start, "end" FROM rocpd_memory_copy
), spans AS (
  SELECT label.string AS name, named.end - named.start AS ns
  FROM named JOIN rocpd_string label ON (label.guid, label.id) = (named.guid, named.name_id)
  UNION ALL SELECT symbol.display_name, launch.end - launch.start
  FROM rocpd_kernel_dispatch launch
    JOIN rocpd_info_kernel_symbol symbol ON (symbol.guid, symbol.id) = (launch.guid, launch.kernel_id)
), totals AS (
  SELECT name, count(*) AS calls, sum(ns) AS ns FROM spans GROUP BY name
)
SELECT name, calls AS total_calls, ns / 1000.0 AS total_duration, ns / calls / 1000.0 AS average,
  ns * 100.0 / (SELECT sum(ns) FROM totals) AS percentage
FROM totals
ORDER BY ns DESC;

-- Work that overlaps counts twice, and a copy counts for where it goes.
CREATE VIEW busy AS
WITH work AS (
  SELECT guid, agent_id, start, "end" FROM rocpd_kernel_dispatch
  UNION ALL SELECT guid, dst_agent_id, start, "end" FROM rocpd_memory_copy
), wall AS (
  SELECT max("end") - min(start) AS ns FROM work
)
SELECT work.agent_id, agent.type, sum(work.end - work.start) AS GpuTime, wall.ns AS WallTime,
  1.0 * sum(work.end - work.start) / wall.ns AS Busy
FROM work
  JOIN rocpd_info_agent agent ON (agent.guid, agent.id) = (work.guid, work.agent_id)
  JOIN wall
GROUP BY work.agent_id, work.guid;
