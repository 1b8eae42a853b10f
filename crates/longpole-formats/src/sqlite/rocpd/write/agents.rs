//! The rows of `rocpd_info_agent`.

use longpole_trace::AgentId;
use serde_json::Value as Json;

use super::run::Run;
use crate::json::agents;
use crate::sqlite::rocpd::UNMEASURED;
use crate::sqlite::rocpd::notes::NOTHING;

impl Run<'_> {
    /// rocprofv3's views drop a kernel or a copy that has no agent. So `None` gets a row too, which
    /// has no type.
    pub fn agent(&mut self, id: Option<AgentId>) -> i64 {
        if let Some(&row) = self.agents.get(&id) {
            return row;
        }
        let (export, all) = (self.export, &self.export.trace.catalog.agents);
        let unused = || all.iter().map(|(id, _)| export.agent_number(id).saturating_add(1)).max();
        let number = id.map(|id| export.agent_number(id)).or_else(unused).unwrap_or(0);
        let agent = id.map(|id| &all[id]);
        let entry = agent.map_or(Json::Null, |agent| agents::entry(agent, number));
        let nid = agent.map_or(self.nid, |agent| self.node(&agent.host));
        let row = self.rows.add_as(
            number.into(),
            "info_agent",
            &[
                ("nid", &nid),
                ("pid", &self.pid),
                ("type", &agent.map(|agent| agent.kind.as_str())),
                ("absolute_index", &entry["node_id"].as_i64().unwrap_or(number.into())),
                ("logical_index", &number),
                ("type_index", &agent.map(|agent| agent.index)),
                ("uuid", &entry["device_id"].as_i64()),
                ("name", &entry["name"].as_str().unwrap_or("unknown")),
                ("model_name", &entry["model_name"].as_str()),
                ("vendor_name", &entry["vendor_name"].as_str()),
                ("product_name", &entry["product_name"].as_str()),
                ("user_name", &entry["product_name"].as_str()),
                ("extdata", &extdata(entry.clone())),
            ],
        );
        self.agents.insert(id, row);
        row
    }
}

/// The rocpd package wants a value for every key, so those that are not known are filled and listed.
fn extdata(entry: Json) -> String {
    let Json::Object(mut members) = entry else { return NOTHING.into() };
    let filled =
        members.iter_mut().filter_map(|(key, value)| fill(key, value).then(|| key.clone()));
    let unmeasured = filled.collect();
    members.insert(UNMEASURED.into(), unmeasured);
    Json::Object(members).to_string()
}

/// Returns whether anything was null.
fn fill(key: &str, value: &mut Json) -> bool {
    match value {
        Json::Null => {
            *value = if key.ends_with("_name") { "".into() } else { 0.into() };
            true
        }
        Json::Object(members) => {
            members.iter_mut().fold(false, |any, (key, value)| fill(key, value) | any)
        }
        _ => false,
    }
}
