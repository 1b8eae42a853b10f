//! Other tools' trace formats, one module each.

pub mod perfetto;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] longpole_trace::Error),
    #[error(transparent)]
    Write(#[from] std::io::Error),
}
