pub mod doctor;
pub mod export;
pub mod path;
pub mod report;
pub mod trace;
