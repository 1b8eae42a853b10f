//! The list of formats, and which module handles each.

use longpole_trace::Builder;

use crate::input::Input;
use crate::{Error, Export, Output, chrome, csv, json, otf2, perfetto, sqlite};

/// What can be read. Of two that hold the same records, the earlier says more about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Recording,
    Json,
    Rocpd,
    Nsight,
    Rpd,
    Csv,
    V1Database,
    Perfetto,
    Chrome,
    V1Json,
    Otf2,
    V1Csv,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Recording => "longpole recording",
            Self::Json => "rocprofv3 JSON",
            Self::Rocpd => "rocpd",
            Self::Nsight => "Nsight Systems SQLite",
            Self::Rpd => "rpd",
            Self::Csv => "rocprofv3 CSV",
            Self::V1Database => "rocprof v1 SQLite",
            Self::Perfetto => "Perfetto",
            Self::Chrome => "Chrome JSON",
            Self::V1Json => "rocprof v1 JSON",
            Self::Otf2 => "OTF2",
            Self::V1Csv => "rocprof v1 CSV",
        }
    }
}

pub(crate) type Read = fn(&Input, &mut Builder) -> Result<Format, Error>;
type Recognise = fn(&Input) -> bool;

/// For the formats in which one file is a run. Perfetto has no signature, so it comes last.
const READERS: [(Recognise, Read); 6] = [
    (sqlite::recognise, sqlite::read),
    (otf2::recognise, otf2::read),
    (json::recognise, json::read),
    (chrome::recognise, chrome::read),
    (csv::v1::recognise, csv::v1::read),
    (perfetto::recognise, perfetto::read),
];

pub(crate) fn reader_for(input: &Input) -> Option<Read> {
    READERS.iter().find(|(recognise, _)| recognise(input)).map(|(_, read)| *read)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Csv,
    Json,
    Perfetto,
    Otf2,
    Rocpd,
    Chrome,
}

impl OutputFormat {
    pub fn write(self, export: &Export, output: &Output) -> Result<(), Error> {
        match self {
            Self::Csv => csv::write(export, output),
            Self::Json => json::write(export, output),
            Self::Perfetto => perfetto::write(export, output),
            Self::Otf2 => otf2::write(export, output),
            Self::Rocpd => sqlite::write_rocpd(export, output),
            Self::Chrome => chrome::write(export, output),
        }
    }
}
