mod destination;
pub mod doctor;
pub mod export;
pub mod join;
pub mod path;
pub mod report;
pub mod trace;
