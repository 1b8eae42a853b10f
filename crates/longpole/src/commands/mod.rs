pub mod doctor;
pub mod export;
pub mod report;
pub mod trace;
