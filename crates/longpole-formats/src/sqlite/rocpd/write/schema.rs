//! Schema 3's tables. Its names are an interface, down to the order of the columns.
//!
//! Sizes and times may be null here, though not in rocprofv3's files: not every trace has them.

use rusqlite::Connection;

/// Each has `id` before its columns, and all but the first `guid`. A column is an integer unless
/// it says otherwise after a colon, or refers to the table after `>`.
const TABLES: [(&str, &str); 20] = [
    ("metadata", "tag:text value:text"),
    ("string", "string:unique"),
    (
        "info_node",
        "hash machine_id:unique system_name:text hostname:text release:text version:text hardware_name:text domain_name:text",
    ),
    (
        "info_process",
        "nid>info_node ppid pid init fini start end command:text environment:json extdata:json",
    ),
    ("info_thread", "nid>info_node ppid pid>info_process tid name:text start end extdata:json"),
    (
        "info_agent",
        "nid>info_node pid>info_process type:text absolute_index logical_index type_index uuid \
         name:text model_name:text vendor_name:text product_name:text user_name:text extdata:json",
    ),
    ("info_queue", "nid>info_node pid>info_process name:text extdata:json"),
    ("info_stream", "nid>info_node pid>info_process name:text extdata:json"),
    (
        "info_pmc",
        "nid>info_node pid>info_process agent_id>info_agent target_arch:text event_code instance_id \
         name:text symbol:text description:text long_description:text component:text units:text \
         value_type:text block:text expression:text is_constant is_derived extdata:json",
    ),
    (
        "info_code_object",
        "nid>info_node pid>info_process agent_id>info_agent uri:text load_base load_size \
         load_delta storage_type:text extdata:json",
    ),
    (
        "info_kernel_symbol",
        "nid>info_node pid>info_process code_object_id>info_code_object kernel_name:text \
         display_name:text kernel_object kernarg_segment_size kernarg_segment_alignment \
         group_segment_size private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count \
         extdata:json",
    ),
    ("track", "nid>info_node pid>info_process tid>info_thread name_id>string extdata:json"),
    (
        "event",
        "category_id>string stack_id parent_stack_id correlation_id call_stack:json \
         line_info:json extdata:json",
    ),
    ("arg", "event_id>event position type:text name:text value:text extdata:json"),
    ("pmc_event", "event_id>event pmc_id>info_pmc value:real extdata:json"),
    (
        "region",
        "nid>info_node pid>info_process tid>info_thread start end name_id>string event_id>event \
         extdata:json",
    ),
    ("sample", "track_id>track timestamp event_id>event extdata:json"),
    (
        "kernel_dispatch",
        "nid>info_node pid>info_process tid>info_thread agent_id>info_agent \
         kernel_id>info_kernel_symbol dispatch_id queue_id>info_queue stream_id>info_stream start \
         end private_segment_size group_segment_size workgroup_size_x workgroup_size_y \
         workgroup_size_z grid_size_x grid_size_y grid_size_z region_name_id>string \
         event_id>event extdata:json",
    ),
    (
        "memory_copy",
        "nid>info_node pid>info_process tid>info_thread start end name_id>string \
         dst_agent_id>info_agent dst_address src_agent_id>info_agent src_address size \
         queue_id>info_queue stream_id>info_stream region_name_id>string event_id>event \
         extdata:json",
    ),
    (
        "memory_allocate",
        "nid>info_node pid>info_process tid>info_thread agent_id>info_agent type:text level:text \
         start end address size queue_id>info_queue stream_id>info_stream event_id>event \
         extdata:json",
    ),
];

/// SQLite refuses a union of more than 500.
const UNION_TERMS: usize = 250;

pub fn suffix(guid: &str) -> String {
    format!("_{}", guid.replace('-', "_"))
}

/// A set of tables for each guid, and the views over them all.
pub fn create(connection: &Connection, guids: &[String]) -> rusqlite::Result<()> {
    for guid in guids {
        for (table, columns) in TABLES {
            connection.execute_batch(&table_definition(table, columns, guid))?;
        }
    }
    for (table, _) in TABLES {
        let selects =
            guids.iter().map(|guid| format!("SELECT * FROM rocpd_{table}{}", suffix(guid)));
        connection
            .execute_batch(&format!("CREATE VIEW rocpd_{table} AS {}", union(selects.collect())))?;
    }
    connection.execute_batch(include_str!("views.sql"))
}

fn table_definition(table: &str, columns: &str, guid: &str) -> String {
    let suffix = suffix(guid);
    let mut definitions = vec!["id INTEGER PRIMARY KEY".to_string()];
    if table != "metadata" {
        definitions.push(format!("guid TEXT NOT NULL DEFAULT '{guid}'"));
    }
    definitions.extend(columns.split(' ').map(|column| {
        let (name, kind) = column.split_once([':', '>']).unwrap_or((column, ""));
        let declaration = match kind {
            "" => "INTEGER",
            "real" => "REAL",
            "text" => "TEXT",
            "unique" => "TEXT NOT NULL UNIQUE",
            "json" => "JSONB NOT NULL DEFAULT '{}'",
            other => &format!("INTEGER REFERENCES rocpd_{other}{suffix} (id)"),
        };
        format!("\"{name}\" {declaration}")
    }));
    format!("CREATE TABLE rocpd_{table}{suffix} (\n  {}\n)", definitions.join(",\n  "))
}

fn union(selects: Vec<String>) -> String {
    let joined = |selects: &[String]| selects.join(" UNION ALL ");
    match selects.len() <= UNION_TERMS {
        true => joined(&selects),
        false => union(
            selects
                .chunks(UNION_TERMS)
                .map(|some| format!("SELECT * FROM ({})", joined(some)))
                .collect(),
        ),
    }
}
