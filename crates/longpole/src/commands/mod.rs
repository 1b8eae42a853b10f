pub mod analyze;
mod destination;
pub mod doctor;
mod epilogue;
pub mod export;
pub mod join;
pub mod path;
pub mod report;
pub mod trace;
