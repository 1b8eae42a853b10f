//! Reads `agent_info`, and finds the agent that a cell names.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use longpole_trace::{Agent, AgentId, AgentKind, Argument, Builder, Value, text};

use super::columns::Column;
use super::numbers;
use super::row::{Fault, Problem, Row};
use super::table::{Table, Tally};
use crate::Error;
use crate::limits::MOST_AGENTS;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Label {
    /// `2` or `Agent 2`.
    Number(u32),
    /// `GPU 0`.
    OfKind(AgentKind, u32),
}

impl Label {
    #[inline]
    pub fn read(row: &Row, column: Column) -> Result<Option<Self>, Fault> {
        let cell = row.word(column);
        if cell.first().is_none_or(u8::is_ascii_digit) {
            return Ok(row.number(column)?.map(Self::Number));
        }
        let letters = cell.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, digits) = cell.split_at(letters);
        let gap = digits.iter().take_while(|byte| !byte.is_ascii_graphic()).count();
        let number = numbers::plain(&digits[gap..]).and_then(|it| u32::try_from(it).ok());
        match (number, kind_named(word)) {
            (Some(index), Some(kind)) => Ok(Some(Self::OfKind(kind, index))),
            (Some(number), None) if word.eq_ignore_ascii_case(b"agent") => {
                Ok(Some(Self::Number(number)))
            }
            _ => Err(row.fault(column, Problem::NotAnAgent)),
        }
    }
}

fn kind_named(word: &[u8]) -> Option<AgentKind> {
    AgentKind::ALL.iter().copied().find(|kind| kind.as_str().as_bytes().eq_ignore_ascii_case(word))
}

#[derive(Default)]
pub struct Agents {
    ids: HashMap<Label, AgentId>,
    /// Those with a number that `agent_info` does not explain, and their kind if a row showed it.
    unlisted: BTreeMap<u32, (AgentId, Option<AgentKind>)>,
    added: usize,
    /// The last cell that named a GPU.
    last_gpu: Option<(Vec<u8>, AgentId)>,
}

impl Agents {
    pub fn read(
        lists: &[Table],
        records: &[Table],
        builder: &mut Builder,
    ) -> Result<(Self, Tally), Error> {
        let (mut listed, mut tally) = (BTreeMap::new(), Tally::default());
        for list in lists {
            list.read(&mut tally, |row| {
                if let Some(agent) = described(row, builder)? {
                    // Each run in a file from `rocpd convert` lists them again.
                    listed.entry((agent.logical_node, agent.node)).or_insert(agent);
                }
                Ok(())
            })?;
        }
        let (mut agents, mut counts) = (Self::default(), [0; AgentKind::ALL.len()]);
        let (mut by_node, mut by_logical_node) = (HashMap::default(), HashMap::default());
        for ((logical_node, node), agent) in listed {
            let (kind, index) = (agent.kind, counts[agent.kind as usize]);
            counts[kind as usize] += 1;
            let id = builder.catalog.agents.push(Agent { index, ..agent });
            agents.ids.insert(Label::OfKind(kind, index), id);
            by_node.extend(node.map(|node| (Label::Number(node), id)));
            by_logical_node.extend(logical_node.map(|node| (Label::Number(node), id)));
        }
        // A file does not say which numbering it has. Logical numbers are the default.
        let disagree = |(label, id)| by_logical_node.get(label).is_some_and(|other| other != id);
        let mut numberings = [&by_node, &by_logical_node];
        if by_node.iter().any(disagree) {
            let used = labels_used(records)?;
            let fit = |numbering: &HashMap<Label, AgentId>| {
                let fits = |(label, runs_kernels): &&(Label, bool)| {
                    let kind = numbering.get(label).map(|&id| builder.catalog.agents[id].kind);
                    kind.is_some_and(|kind| kind == AgentKind::Gpu || !runs_kernels)
                };
                used.iter().filter(fits).count()
            };
            numberings.sort_by_key(|numbering| fit(numbering));
        }
        agents.ids.extend(numberings.into_iter().flatten());
        Ok((agents, tally))
    }

    /// `kind` is what the row shows the agent to be.
    #[inline]
    pub fn named(
        &mut self,
        row: &Row,
        column: Column,
        kind: Option<AgentKind>,
        builder: &mut Builder,
    ) -> Result<Option<AgentId>, Fault> {
        let cell = row.word(column);
        if let Some((_, id)) = self.last_gpu.as_ref().filter(|(last, _)| last == cell) {
            return Ok(Some(*id));
        }
        let Some(label) = Label::read(row, column)? else { return Ok(None) };
        if self.added >= MOST_AGENTS && !self.ids.contains_key(&label) {
            return Err(row.fault(column, Problem::NotAnAgent));
        }
        let id = self.find(label, kind, builder);
        if kind == Some(AgentKind::Gpu) {
            let last = self.last_gpu.get_or_insert_default();
            cell.clone_into(&mut last.0);
            last.1 = id;
        }
        Ok(Some(id))
    }

    /// For GPU work that names none.
    pub fn first_gpu(&mut self, builder: &mut Builder) -> AgentId {
        self.find(Label::OfKind(AgentKind::Gpu, 0), None, builder)
    }

    #[inline]
    fn find(&mut self, label: Label, kind: Option<AgentKind>, builder: &mut Builder) -> AgentId {
        let agents = &mut builder.catalog.agents;
        let id = *self.ids.entry(label).or_insert_with(|| {
            self.added += 1;
            match label {
                Label::OfKind(kind, index) => agents.push(Agent::new("", kind, index)),
                Label::Number(number) => {
                    let (node, logical_node) = (Some(number), Some(number));
                    let id = agents.push(Agent {
                        node,
                        logical_node,
                        ..Agent::new("", AgentKind::Gpu, 0)
                    });
                    self.unlisted.insert(number, (id, None));
                    id
                }
            }
        });
        if let (Label::Number(number), Some(kind)) = (label, kind)
            && let Some((_, shown @ None)) = self.unlisted.get_mut(&number)
        {
            *shown = Some(kind);
            agents.edit(id).kind = kind;
        }
        id
    }

    /// Gives the unlisted agents their kind and index. CPUs are numbered first, from 0.
    pub fn finish(self, builder: &mut Builder) {
        let agents = &mut builder.catalog.agents;
        let unlisted: HashSet<_> = self.unlisted.values().map(|&(id, _)| id).collect();
        let cpus = agents.rows().iter().filter(|agent| agent.kind == AgentKind::Cpu);
        let last_cpu = cpus.filter_map(|agent| agent.logical_node).max().unwrap_or(0);
        let mut counts = [0u32; AgentKind::ALL.len()];
        for (_, agent) in agents.iter().filter(|(id, _)| !unlisted.contains(id)) {
            let count = &mut counts[agent.kind as usize];
            *count = agent.index.saturating_add(1).max(*count);
        }
        for (number, (id, shown)) in self.unlisted {
            let agent = agents.edit(id);
            agent.kind =
                shown.unwrap_or(if number <= last_cpu { AgentKind::Cpu } else { AgentKind::Gpu });
            agent.index = counts[agent.kind as usize];
            counts[agent.kind as usize] = agent.index.saturating_add(1);
        }
    }
}

/// Each with whether it ran kernels.
fn labels_used(tables: &[Table]) -> Result<HashSet<(Label, bool)>, Error> {
    const COLUMNS: [Column; 3] = [Column::Agent, Column::SourceAgent, Column::DestinationAgent];
    let mut used = HashSet::default();
    for table in tables.iter().filter(|table| table.header.first_of(&COLUMNS).is_some()) {
        let runs_kernels = table.header.has(Column::KernelName);
        table.read(&mut Tally::default(), |row| {
            for column in COLUMNS {
                used.extend(Label::read(row, column)?.map(|label| (label, runs_kernels)));
            }
            Ok(())
        })?;
    }
    Ok(used)
}

/// `None` for an agent that is neither a CPU nor a GPU, such as a network card.
fn described(row: &Row, builder: &mut Builder) -> Result<Option<Agent>, Fault> {
    use Column::{AgentType, Guid, LogicalNode, Name, Node, ProductName};
    let node = row.required(Node)?;
    let Some(kind) = kind_named(row.word(AgentType)) else { return Ok(None) };
    let text =
        |place| Some(text::from_bytes(&row.text_at(place))).filter(|text| !text.trim().is_empty());
    let [short_name, name] = [Name, ProductName].map(|column| text(row.header.place(column)));
    let mut own = vec![Guid, Node, LogicalNode, AgentType, ProductName];
    own.extend((kind == AgentKind::Gpu || short_name == name).then_some(Name));
    let mut properties = Vec::new();
    for (place, title) in row.header.titles.iter().enumerate() {
        let value = match row.number_at::<u64>(place) {
            _ if title.is_empty() || own.iter().any(|&it| row.header.place(it) == place) => None,
            Ok(Some(number)) => Some(Value::from_text(&number.to_string())),
            _ => text(place).map(Value::Text),
        };
        let mut name = || builder.text(title.to_ascii_lowercase().replace(' ', "_").as_bytes());
        properties.extend(value.map(|value| Argument::untyped(name(), value)));
    }
    Ok(Some(Agent {
        name,
        node: Some(node),
        logical_node: row.number(LogicalNode)?.or(Some(node)),
        architecture: short_name.filter(|_| kind == AgentKind::Gpu),
        properties: Some(properties).filter(|properties| !properties.is_empty()),
        ..Agent::new("", kind, 0)
    }))
}
