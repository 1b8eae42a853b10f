//! What a record's columns have no place for. It goes in the record's `extdata`.

use std::borrow::Cow;

use longpole_trace::{LaneKind, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::sqlite::row::Row;

pub const NOTHING: &str = "{}";

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    /// Of a scratch allocation. rocprofv3 writes this one, as text.
    pub flags: Option<Json>,
    /// Its kind, its agent's id and its number, where the columns would suggest another.
    pub lane: Option<(LaneKind, Option<i64>, u64)>,
    pub name: Option<String>,
    pub scope: Option<String>,
    pub span_flags: Option<u16>,
    pub bytes: Option<u64>,
    pub address: Option<u64>,
    /// The launch was not traced, and is there only for its counters to refer to.
    pub counters_only: Option<bool>,
    /// Of an argument whose text would suggest another type.
    pub typed: Option<Value>,
    pub rank: Option<u32>,
}

impl Notes {
    pub fn of(row: &Row) -> Self {
        let text = row.bytes("extdata").filter(|text| text.len() > NOTHING.len());
        text.and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default()
    }

    pub fn to_json(&self) -> Cow<'static, str> {
        match (*self != Self::default()).then(|| serde_json::to_value(self)) {
            Some(Ok(Json::Object(mut members))) => {
                members.retain(|_, value| !value.is_null());
                Json::Object(members).to_string().into()
            }
            _ => NOTHING.into(),
        }
    }
}
