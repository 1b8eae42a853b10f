//! The columns that we know, and what a file holds if it has them.

use super::split::{self, End};

/// A title, a `sep=` line and the like may come before the header.
const MOST_LINES_ABOVE: usize = 10;
const MOST_COLUMNS: usize = 1 << 14;

macro_rules! columns {
    ($($column:ident = $title:literal $(| $alias:literal)*,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column {
            $($column,)*
        }

        /// ROCm 7's spelling comes first.
        const SPELLINGS: &[(Column, &[&str])] = &[$((Column::$column, &[$title, $($alias),*]),)*];
    };
}

columns! {
    Guid = "Guid",
    Kind = "Kind",
    Domain = "Domain",
    Function = "Function",
    Operation = "Operation",
    Direction = "Direction",
    Process = "Process_Id",
    Thread = "Thread_Id" | "tid",
    Correlation = "Correlation_Id",
    Start = "Start_Timestamp" | "BeginNs",
    End = "End_Timestamp" | "EndNs",
    Agent = "Agent_Id",
    SourceAgent = "Source_Agent_Id",
    DestinationAgent = "Destination_Agent_Id",
    Queue = "Queue_Id",
    Stream = "Stream_Id",
    Dispatch = "Dispatch_Id",
    KernelId = "Kernel_Id",
    KernelName = "Kernel_Name",
    SharedBytes = "LDS_Block_Size" | "Group_Segment_Size" | "lds" | "LDS_Per_Workgroup",
    ScratchBytes = "Scratch_Size" | "Private_Segment_Size" | "scr" | "Scratch_Per_Workitem",
    Registers = "VGPR_Count" | "vgpr" | "arch_vgpr",
    AccumRegisters = "Accum_VGPR_Count" | "accum_vgpr",
    ScalarRegisters = "SGPR_Count" | "sgpr",
    Workgroup = "Workgroup_Size" | "wgr",
    WorkgroupX = "Workgroup_Size_X",
    WorkgroupY = "Workgroup_Size_Y",
    WorkgroupZ = "Workgroup_Size_Z",
    Grid = "Grid_Size" | "grd",
    GridX = "Grid_Size_X",
    GridY = "Grid_Size_Y",
    GridZ = "Grid_Size_Z",
    Bytes = "Allocation_Size",
    Address = "Address" | "Starting_Address",
    ScratchFlags = "Alloc_Flags",
    CounterName = "Counter_Name",
    CounterValue = "Counter_Value",
    SampleTime = "Sample_Timestamp",
    ExecMask = "Exec_Mask",
    Instruction = "Instruction",
    Comment = "Instruction_Comment",
    Issued = "Wave_Issued_Instruction",
    InstructionType = "Instruction_Type",
    StallReason = "Stall_Reason",
    WaveCount = "Wave_Count",
    Node = "Node_Id",
    LogicalNode = "Logical_Node_Id",
    AgentType = "Agent_Type",
    Name = "Name",
    ProductName = "Product_Name",
    // rocprof v1's. In the counters of `rocpd convert`, `Pid` holds the Guid.
    Pid = "pid",
    Gpu = "gpu-id",
    Index = "Index",
}

impl Column {
    pub const TIMES: [Self; 3] = [Self::Start, Self::End, Self::SampleTime];
    /// Those that may hold any text, of which a file has one.
    const FREE_TEXTS: [Self; 3] = [Self::Function, Self::KernelName, Self::Comment];

    pub fn title(self) -> &'static str {
        SPELLINGS[self as usize].1[0]
    }

    pub fn titled(title: &str) -> Option<Self> {
        let is_it = |spellings: &[&str]| spellings.iter().any(|known| is_same_title(known, title));
        SPELLINGS.iter().find(|(_, spellings)| is_it(spellings)).map(|&(column, _)| column)
    }
}

/// Whatever the letter case, and whatever stands between the words.
pub fn is_same_title(a: &str, b: &str) -> bool {
    fn letters(title: &str) -> impl Iterator<Item = u8> {
        title.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Agents,
    Spans,
    Counters,
    Samples,
    /// rocprof v1's: a row for each kernel launch, and a column for each counter.
    Launches,
}

pub struct Header {
    pub contents: Contents,
    pub titles: Vec<String>,
    pub separator: u8,
    /// Where the rows begin in the file.
    pub length: usize,
    /// Its quotes, separators or line ends are not the profiler's.
    pub was_saved_again: bool,
    places: [usize; SPELLINGS.len()],
}

impl Header {
    pub fn find(head: &[u8]) -> Option<Self> {
        let mut start = 0;
        for _ in 0..=MOST_LINES_ABOVE {
            let found = b",;\t|".iter().find_map(|&separator| Self::at(head, start, separator));
            if found.is_some() {
                return found;
            }
            start += split::line_length(&head[start..])?;
        }
        None
    }

    fn at(head: &[u8], start: usize, separator: u8) -> Option<Self> {
        let mut cells = Vec::new();
        let length = match split::strictly(head, start, separator, MOST_COLUMNS, &mut cells) {
            End::Line(length) => length,
            End::Bytes => head.len(),
            End::InQuotes | End::Malformed => return None,
        };
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let titles: Vec<String> = cells
            .iter()
            .map(|cell| String::from_utf8_lossy(cell.bytes(head)).trim().into())
            .collect();
        let mut places = [usize::MAX; SPELLINGS.len()];
        for (place, title) in titles.iter().enumerate().rev() {
            if let Some(column) = Column::titled(title) {
                places[column as usize] = place;
            }
        }
        let contents = contents(|column| places[column as usize] != usize::MAX)?;
        let was_saved_again =
            separator != b',' || head[start] != b'"' || head[..length].contains(&b'\r');
        Some(Self { contents, titles, separator, length, was_saved_again, places })
    }

    /// Past every cell if the file lacks the column.
    #[inline]
    pub fn place(&self, column: Column) -> usize {
        self.places[column as usize]
    }

    #[inline]
    pub fn has(&self, column: Column) -> bool {
        self.place(column) != usize::MAX
    }

    pub fn first_of(&self, columns: &[Column]) -> Option<Column> {
        columns.iter().copied().find(|&column| self.has(column))
    }

    pub fn shape(&self) -> split::Shape {
        let free_text = self.first_of(&Column::FREE_TEXTS).map(|column| self.place(column));
        split::Shape { separator: self.separator, width: self.titles.len(), free_text }
    }
}

/// A file that has lost one column is still known, so that the error can name the column.
fn contents(has: impl Fn(Column) -> bool) -> Option<Contents> {
    use Column::*;
    let count = |columns: &[Column]| columns.iter().filter(|&&column| has(column)).count();
    let says_what = count(&[Kind, Domain, Function, KernelName, Direction, Operation]);
    let ids = count(&[Process, Thread, Correlation, Agent, Queue, Dispatch, SourceAgent]);
    if has(AgentType) && has(Node) {
        Some(Contents::Agents)
    } else if has(CounterName) || has(CounterValue) {
        ((has(KernelName) || has(Grid)) && ids > 1).then_some(Contents::Counters)
    } else if count(&[SampleTime, ExecMask, Instruction, Comment]) > 2 {
        Some(Contents::Samples)
    } else if has(KernelName) && has(Gpu) && !has(Agent) {
        (ids > 0).then_some(Contents::Launches)
    } else {
        let times = count(&[Start, End]);
        (says_what > 0 && ids > 0 && (times == 2 || times == 1 && says_what > 1 && ids > 1))
            .then_some(Contents::Spans)
    }
}
