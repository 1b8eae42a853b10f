use longpole_trace::{Error, SyncStep, Trace};

use super::Dependencies;

/// `steps` are in the order of their starts.
pub fn find(_trace: &Trace, _steps: &[SyncStep], _found: &mut Dependencies) -> Result<(), Error> {
    Ok(())
}
