//! CUPTI's other callbacks: contexts and modules, which counters and PC sampling need, and its own failure.

use std::ffi::c_char;

use longpole_spool::message::Message;

use super::cupti::{self, Cupti, Status};
use super::records::{DOMAIN_RESOURCE, DOMAIN_STATE};
use super::{as_our_own, counters, pc_sampling};
use crate::stream::Stream;
use crate::sys;

const CONTEXT_CREATED: u32 = 1;
const CONTEXT_ENDING: u32 = 2;
const MODULE_LOADED: u32 = 6;
const FATAL_ERROR: u32 = 1;

#[repr(C)]
pub struct Resource {
    context: usize,
    _stream: usize,
    /// For the callbacks about modules.
    module: *const Module,
}

#[repr(C)]
struct Module {
    _id: u32,
    bytes: usize,
    cubin: *const u8,
}

#[repr(C)]
pub struct Failure {
    status: Status,
    text: *const c_char,
}

pub fn enable(cupti: &Cupti, subscriber: usize) {
    // Releases before 12.2 refuse this one.
    (cupti.enable_callback)(1, subscriber, DOMAIN_STATE, FATAL_ERROR);
    if counters::are_wanted() {
        (cupti.enable_callback)(1, subscriber, DOMAIN_RESOURCE, CONTEXT_ENDING);
    }
    if pc_sampling::wanted().is_some() {
        pc_sampling::prepare();
        for id in [CONTEXT_CREATED, CONTEXT_ENDING, MODULE_LOADED] {
            (cupti.enable_callback)(1, subscriber, DOMAIN_RESOURCE, id);
        }
    }
}

pub fn on_resource(id: u32, resource: &Resource) {
    let Some(cupti) = cupti::get() else { return };
    as_our_own(|| match id {
        CONTEXT_CREATED => pc_sampling::on_new_context(cupti, resource.context),
        CONTEXT_ENDING => {
            counters::on_end_of_context(resource.context);
            pc_sampling::on_end_of_context(cupti, resource.context)
        }
        // SAFETY: this callback comes with a module, whose cubin lasts as long as the callback.
        MODULE_LOADED => unsafe {
            if let Some(module) = resource.module.as_ref().filter(|it| !it.cubin.is_null()) {
                let cubin = std::slice::from_raw_parts(module.cubin, module.bytes);
                pc_sampling::on_new_module(cupti, cubin);
            }
        },
        _ => {}
    });
}

/// May come on one of CUPTI's threads, which have no lane.
pub fn on_failure(failure: &Failure) {
    // SAFETY: the text is null or a C string.
    let text = String::from_utf8_lossy(unsafe { sys::c_bytes(failure.text) });
    let text = format!(
        "CUPTI gave up with error {}, so later CUDA work was not recorded: {}. {}",
        failure.status,
        text.trim_end_matches(['.', '\n']),
        cupti::remedy(failure.status).unwrap_or(cupti::ASK_DOCTOR)
    );
    Stream::shared().write(&Message::Warning { text: text.as_bytes() });
}
