//! Writes `agent_info`.

use std::io;

use longpole_trace::{Agent, AgentKind, Value};

use super::sheet::{Cells, Sheet};
use crate::{Export, Output};

const FIRST_TITLES: [&str; 3] = ["Node_Id", "Logical_Node_Id", "Agent_Type"];
const NUMBER_TITLES: &str = "\
    Cpu_Cores_Count Simd_Count Cpu_Core_Id_Base Simd_Id_Base Max_Waves_Per_Simd Lds_Size_In_Kb \
    Gds_Size_In_Kb Num_Gws Wave_Front_Size Num_Xcc Cu_Count Array_Count Num_Shader_Banks \
    Simd_Arrays_Per_Engine Cu_Per_Simd_Array Simd_Per_Cu Max_Slots_Scratch_Cu Gfx_Target_Version \
    Vendor_Id Device_Id Location_Id Domain Drm_Render_Minor Num_Sdma_Engines \
    Num_Sdma_Xgmi_Engines Num_Sdma_Queues_Per_Engine Num_Cp_Queues Max_Engine_Clk_Ccompute \
    Max_Engine_Clk_Fcompute Sdma_Fw_Version Fw_Version Capability Cu_Per_Engine Max_Waves_Per_Cu \
    Family_Id Workgroup_Max_Size Grid_Max_Size Local_Mem_Size Hive_Id Gpu_Id Workgroup_Max_Dim_X \
    Workgroup_Max_Dim_Y Workgroup_Max_Dim_Z Grid_Max_Dim_X Grid_Max_Dim_Y Grid_Max_Dim_Z";
const TEXT_TITLES: [&str; 4] = ["Name", "Vendor_Name", "Product_Name", "Model_Name"];

pub fn write(export: &Export, output: &Output) -> io::Result<()> {
    let titles = FIRST_TITLES.into_iter().chain(NUMBER_TITLES.split(' ')).chain(TEXT_TITLES);
    let mut sheet = Sheet::create(output, "agent_info", titles)?;
    let agents = export.trace.catalog.agents.iter();
    let mut agents: Vec<_> = agents.map(|(id, agent)| (export.agent_number(id), agent)).collect();
    let keeps_numbers = agents.iter().all(|&(number, agent)| agent.logical_node == Some(number));
    agents.sort_by_key(|&(number, _)| number);
    for (number, agent) in agents {
        let node = agent.node.filter(|_| keeps_numbers).unwrap_or(number);
        sheet.row(|cells| write_agent(cells, agent, [node, number]))?;
    }
    sheet.finish()
}

fn write_agent(cells: &mut Cells, agent: &Agent, numbers: [u32; 2]) {
    numbers.into_iter().for_each(|number| cells.number(number));
    cells.word(agent.kind.as_str());
    NUMBER_TITLES.split(' ').for_each(|title| write_number(cells, agent, title));
    let property = |name| agent.property(name).map(Value::to_string);
    let short_name = match agent.kind {
        AgentKind::Cpu => property("name").or(agent.name.clone()),
        AgentKind::Gpu => agent.architecture.clone(),
    };
    for text in [short_name, property("vendor_name"), agent.name.clone(), property("model_name")] {
        cells.text(text.as_deref());
    }
}

fn write_number(cells: &mut Cells, agent: &Agent, title: &str) {
    match (agent.property(&title.to_ascii_lowercase()), agent.kind, title) {
        (Some(Value::Text(text)), ..) => cells.text(Some(text)),
        (Some(number), ..) => cells.verbatim(&number.to_string()),
        // Scripts tell CPUs from GPUs by these.
        (None, AgentKind::Cpu, "Simd_Count") | (None, AgentKind::Gpu, "Cpu_Cores_Count") => {
            cells.number(0)
        }
        (None, ..) => cells.verbatim(""),
    }
}
