//! MPI's messages become arguments of the call in which they were sent or received.
//!
//! `message` says what happened. `peer` and `root` are ranks among all processes, whatever the
//! communicator. A call's second message has `message.2`, `peer.2` and so on.

use longpole_trace::{Argument, Builder, Value};

use super::definitions::Definitions;
use super::local::Local;
use super::pairing::Call;
use crate::otf2::codes::{UNDEFINED, collective_name, event, types};
use crate::otf2::fields::Fields;

#[derive(Default)]
pub struct Message {
    pub kind: u8,
    what: &'static str,
    pub operation: Option<&'static str>,
    pub communicator: Option<u32>,
    /// These two are ranks within the communicator.
    pub peer: Option<u32>,
    pub root: Option<u32>,
    pub tag: Option<u32>,
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    pub request: Option<u64>,
    /// Ties a probe, which has the peer, to the receive of the message that it found.
    pub probed: Option<u64>,
}

impl Message {
    pub fn is_one(kind: u8) -> bool {
        use event::*;
        matches!(kind, SEND..=IRECV | PROBE..=IMRECV | REQUEST_CANCELLED | RMA_PUT | RMA_GET)
            || matches!(kind, COLLECTIVE_END | ICOLLECTIVE_REQUEST | ICOLLECTIVE_COMPLETE)
    }

    pub fn parse(
        kind: u8,
        mut fields: Fields,
        local: &Local,
        definitions: &Definitions,
    ) -> Option<Self> {
        /// The ranks from here up say that there is no root, or that it is in the caller's group.
        const NO_ROOT: u32 = UNDEFINED - 2;
        let what = match kind {
            event::SEND | event::ISEND => "send",
            event::RECV | event::IRECV | event::MRECV | event::IMRECV => "receive",
            event::PROBE => "probe",
            event::ISEND_COMPLETE => "send_completed",
            event::IRECV_REQUEST | event::IMRECV_REQUEST => "receive_posted",
            event::REQUEST_CANCELLED => "cancelled",
            event::ICOLLECTIVE_REQUEST => "collective_posted",
            event::RMA_PUT => "put",
            event::RMA_GET => "get",
            _ => "collective",
        };
        let mut message = Self { kind, what, ..Self::default() };
        match kind {
            event::SEND | event::ISEND | event::RECV | event::IRECV | event::PROBE => {
                message.peer = Some(fields.id()?);
                message.communicator = Some(local.global(types::COMMUNICATOR, fields.id()?));
                message.tag = Some(fields.id()?);
                match kind {
                    event::PROBE => {
                        message.probed = Some(fields.long()?).filter(|&id| id != u64::MAX)
                    }
                    _ => message
                        .set_bytes(matches!(kind, event::SEND | event::ISEND), fields.long()?),
                }
            }
            event::MRECV => {
                message.probed = Some(fields.long()?);
                message.set_bytes(false, fields.long()?);
            }
            event::IMRECV => {
                message.request = Some(fields.long()?);
                message.set_bytes(false, fields.long()?);
            }
            event::IMRECV_REQUEST => message.probed = Some(fields.long()?),
            event::RMA_PUT | event::RMA_GET => {
                let window = local.global(types::RMA_WINDOW, fields.id()?);
                message.communicator = definitions.communicators.of_window(window);
                message.peer = Some(fields.id()?);
                message.set_bytes(kind == event::RMA_PUT, fields.long()?);
            }
            event::COLLECTIVE_END | event::ICOLLECTIVE_COMPLETE => {
                message.operation = Some(collective_name(fields.byte()?));
                message.communicator = Some(local.global(types::COMMUNICATOR, fields.id()?));
                message.root = Some(fields.id()?).filter(|&root| root < NO_ROOT);
                message.set_bytes(true, fields.long()?);
                message.set_bytes(false, fields.long()?);
            }
            _ => {}
        }
        let is_blocking = matches!(
            kind,
            event::SEND | event::RECV | event::COLLECTIVE_END | event::PROBE | event::MRECV
        );
        if !is_blocking && message.request.is_none() {
            message.request = Some(fields.long()?);
        }
        Some(message)
    }

    fn set_bytes(&mut self, were_sent: bool, bytes: u64) {
        let field = if were_sent { &mut self.sent_bytes } else { &mut self.received_bytes };
        *field = (bytes != u64::MAX).then_some(bytes);
    }

    pub fn add_to(
        self,
        call: &mut Call,
        own_rank: Option<u32>,
        definitions: &Definitions,
        builder: &mut Builder,
    ) {
        let communicators = &definitions.communicators;
        let world_rank =
            |rank: Option<u32>| communicators.world_rank(self.communicator?, rank?, own_rank);
        let communicator_name = (self.communicator.and_then(|id| communicators.name(id)))
            .map(|name| definitions.text(name))
            .filter(|name| !name.is_empty());
        let texts = [
            ("message", Some(self.what.into())),
            ("operation", self.operation.map(Into::into)),
            ("communicator_name", communicator_name),
        ];
        let numbers = [
            ("communicator", self.communicator.map(u64::from)),
            ("peer", world_rank(self.peer)),
            ("root", world_rank(self.root)),
            ("tag", self.tag.map(u64::from)),
            ("sent_bytes", self.sent_bytes),
            ("received_bytes", self.received_bytes),
            ("request", self.request),
            ("probed", self.probed),
        ];
        let nth = call.messages.len() + 1;
        let suffix = if nth == 1 { String::new() } else { format!(".{nth}") };
        let values = (texts.into_iter().map(|(name, text)| (name, text.map(Value::Text))))
            .chain(numbers.map(|(name, number)| (name, number.map(Value::Uint))));
        let detail = call.detail();
        detail.arguments.get_or_insert_default().extend(values.filter_map(|(name, value)| {
            let value = value?;
            let name = builder.text([name, &suffix].concat().as_bytes());
            Some(Argument::untyped(name, value))
        }));
        let bytes = [detail.bytes, self.sent_bytes, self.received_bytes];
        detail.bytes = bytes.into_iter().flatten().reduce(u64::saturating_add);
        call.messages.push(self);
    }
}
