//! Each format that we both write and read gives back what it can carry.

mod chrome;
mod csv;
mod json;
mod otf2;
mod perfetto;
mod rocpd;
mod support;
