//! The collector that is a tool of rocprofiler-sdk.
//!
//! Calls come from the SDK's callbacks, straight into the calling thread's stream. GPU work and PC
//! samples come from its buffers, on a thread of its own and in any order.

mod attachment;
mod buffers;
mod calls;
mod code_objects;
mod counters;
mod disassembler;
mod forks;
mod pc_samples;
mod returns;
mod work;

use std::ffi::c_int;
use std::sync::OnceLock;

use longpole_spool::feature;
use longpole_spool::rocprofiler::{Agent, Refusal, Sdk, abi};

pub use attachment::{adopt, explain_absence, is_attached};

use super::hip::Origin;
use super::topology;
use crate::{session, thread};

struct Collector {
    sdk: Sdk,
    agents: Vec<Agent>,
}

static COLLECTOR: OnceLock<Collector> = OnceLock::new();

type Service = fn(&'static Collector) -> Result<(), Refusal>;

impl Collector {
    fn agent(&self, id: u64) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.id == id)
    }

    fn announce_agents(&self) {
        topology::announce(|node| {
            let agent = self.agents.iter().find(|agent| agent.node == node);
            agent.map(|agent| agent.product.clone().into_bytes()).unwrap_or_default()
        });
    }

    /// Its records carry the [`Origin`] of their work as their external correlation id. The SDK's
    /// own id would be that of the innermost HSA call.
    fn new_context(&self) -> Result<u64, Refusal> {
        extern "C" fn give_origin(
            _: u64,
            _: u64,
            _: u32,
            _: i32,
            internal: u64,
            external: &mut u64,
            _: usize,
        ) -> c_int {
            *external = Origin::current_or(internal as u32).0;
            0
        }
        let (sdk, mut context) = (&self.sdk, 0);
        sdk.check((sdk.create_context)(&mut context))?;
        let kinds = [
            abi::REQUEST_COPY,
            abi::REQUEST_DISPATCH,
            abi::REQUEST_SCRATCH,
            abi::REQUEST_ALLOCATION,
        ];
        // SAFETY: the list has that many kinds.
        sdk.check(unsafe {
            (sdk.ask_for_correlations)(context, kinds.as_ptr(), kinds.len(), give_origin, 0)
        })?;
        Ok(context)
    }

    fn start_context(&self, context: u64) -> Result<(), Refusal> {
        self.sdk.check((self.sdk.start_context)(context))
    }

    /// Each service has a context of its own, so that the others outlive its refusal. Returns
    /// whether calls are traced.
    fn start(&'static self) -> bool {
        extern "C" fn hide_threads<const HIDES: bool>(_: c_int, _: usize) {
            thread::current().gpu.starts_helpers.set(HIDES);
        }
        (self.sdk.at_new_thread)(
            hide_threads::<true>,
            hide_threads::<false>,
            abi::THREADS_OF_THE_SDK,
            0,
        );
        let tracing: Service = |collector| {
            let context = collector.new_context()?;
            calls::subscribe(collector, context)?;
            code_objects::subscribe(collector, context)?;
            work::subscribe(collector, context)?;
            collector.start_context(context)
        };
        if let Err(refusal) = tracing(self) {
            let path = self.sdk.path.display();
            thread::warn(&format!(
                "rocprofiler-sdk was not used: {path} refused to trace ({refusal})"
            ));
            return false;
        }
        if session::records(feature::COUNTERS) {
            // The SDK does not announce the thread that reads counters.
            hide_threads::<true>(0, 0);
            counters::start(self);
            hide_threads::<false>(0, 0);
        }
        if session::records(feature::PC_SAMPLES) {
            pc_samples::start(self);
        }
        true
    }
}

/// Called by the SDK at exit, once it has waited for the GPU.
fn finish() {
    if forks::owns_device() {
        buffers::flush_for_the_last_time();
        counters::finish();
        pc_samples::finish();
    }
}
