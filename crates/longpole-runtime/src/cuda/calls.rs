//! CUDA runtime and driver calls.

use std::sync::OnceLock;

use longpole_spool::feature;
use longpole_spool::gpu::Api;

use super::cupti::{self, Cupti, SUCCESS};
use super::records::{CallbackData, DOMAIN_DRIVER, DOMAIN_RUNTIME, SITE_ENTER};
use crate::gpu::api::Function;
use crate::gpu::roles::Role;
use crate::gpu::syncs::{self, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::gpu::{gate, recent};
use crate::{clock, session, sys, thread};

/// Above the highest callback id of any release.
const CALLBACK_IDS: usize = 2048;

struct Callback {
    role: Role,
    function: OnceLock<Function>,
}

/// By callback id: the runtime's, then the driver's.
static CALLBACKS: OnceLock<[Vec<Callback>; 2]> = OnceLock::new();

pub fn subscribe(cupti: &Cupti) -> Result<(), String> {
    let mut subscriber = 0;
    cupti.check("subscribing to CUPTI", (cupti.subscribe)(&mut subscriber, on_call, 0))?;
    let domains =
        [(DOMAIN_RUNTIME, feature::ALL_RUNTIME_CALLS), (DOMAIN_DRIVER, feature::ALL_DRIVER_CALLS)];
    let callbacks = CALLBACKS.get_or_init(|| {
        domains.map(|(domain, everything)| {
            let callback = |id| Callback {
                role: role(cupti, domain, id, everything),
                function: OnceLock::new(),
            };
            (0..CALLBACK_IDS as u32).map(callback).collect()
        })
    });
    for ((domain, _), callbacks) in domains.into_iter().zip(callbacks) {
        for (id, Callback { role, .. }) in (0..).zip(callbacks) {
            if role.is_span || role.ordering.is_some() && session::records(feature::ANY_CALLS) {
                // Retired ids are refused, and are never called either.
                (cupti.enable_callback)(1, subscriber, domain, id);
            }
        }
    }
    Ok(())
}

fn role(cupti: &Cupti, domain: u32, id: u32, everything: u32) -> Role {
    let mut name = std::ptr::null();
    if id == 0 || (cupti.callback_name)(domain, id, &mut name) != SUCCESS {
        return Role::default();
    }
    // SAFETY: the name is a static C string.
    Role::of(&String::from_utf8_lossy(unsafe { sys::c_bytes(name) }), session::records(everything))
}

struct Call<'a> {
    role: Role,
    data: &'a CallbackData,
}

impl syncs::Call for Call<'_> {
    const API: Api = Api::Cuda;

    fn role(&self) -> Role {
        self.role
    }

    fn name(&self) -> &[u8] {
        self.data.name()
    }

    fn handle(&self, position: usize) -> usize {
        if self.data.parameters.is_null() {
            return 0;
        }
        // SAFETY: the call's `Ordering` says which handles its parameters begin with.
        unsafe { self.data.parameters.add(position).read() }
    }

    fn id_of_stream(&self, stream: usize) -> u32 {
        let (context, stream, per_thread) = match stream {
            LEGACY_STREAM => (self.data.context, 0, false),
            PER_THREAD_STREAM => (self.data.context, 0, true),
            // It may belong to another context than the current one.
            stream => (0, stream, false),
        };
        let mut id = 0;
        // SAFETY: CUDA has just accepted the handles.
        cupti::get()
            .map(|cupti| unsafe { (cupti.stream_id)(context, stream, per_thread.into(), &mut id) });
        id
    }

    fn id_of_context(&self, context: usize) -> u32 {
        let (handle, mut id) = (if context == 0 { self.data.context } else { context }, 0);
        // SAFETY: CUDA has just accepted the handle.
        cupti::get().map(|cupti| unsafe { (cupti.context_id)(handle, &mut id) });
        id
    }
}

extern "C" fn on_call(_: usize, domain: u32, id: u32, data: &CallbackData) {
    let thread = thread::current();
    let (caller, entering) = (&thread.gpu, data.site == SITE_ENTER);
    let was_open = caller.open_calls.get();
    let outer_calls = if entering { was_open } else { was_open.saturating_sub(1) };
    caller.open_calls.set(outer_calls + u32::from(entering));
    // A runtime call does its work through a driver call, which would count the same time twice.
    if outer_calls > 0 && domain == DOMAIN_DRIVER && !session::records(feature::ALL_DRIVER_CALLS) {
        return;
    }
    let callbacks = CALLBACKS.get().map(|all| &all[usize::from(domain == DOMAIN_DRIVER)]);
    let Some(&Callback { role, ref function }) = callbacks.and_then(|all| all.get(id as usize))
    else {
        return;
    };
    let time = clock::now();
    if entering && was_open == 0 {
        caller.start.set(time);
        caller.is_collected.set(gate::is_open(time));
    }
    if outer_calls == 0 && role.is_span {
        recent::remember(data.correlation, entering, time);
    }
    let records_calls = session::records(feature::ANY_CALLS);
    if role.is_span && records_calls && caller.is_collected.get() {
        let function = function.get_or_init(|| Function::new(Api::Cuda, data.name(), Vec::new()));
        match entering {
            // SAFETY: CUPTI passes the parameters as a struct.
            true => unsafe { function.enter(time, data.correlation, data.parameters.cast()) },
            false => function.exit(time, data.correlation, Some(data.result())),
        }
    }
    // The call during which CUDA loaded us has an exit and no entry.
    let enclosing = &thread.enclosing_waits;
    match (entering, was_open) {
        (true, 0) => {
            enclosing.set(enclosing.get() + 1);
            syncs::enter(&Call { role, data }, caller);
        }
        (false, 1) => {
            if records_calls {
                syncs::exit(&Call { role, data }, caller, data.result(), time);
            }
            enclosing.set(enclosing.get().saturating_sub(1));
        }
        _ => {}
    }
}
