//! The calls of libc in which threads wait for each other, and what they can amount to.

use std::ffi::CStr;

use crate::wire::{Sink, Wire, wire_struct};

/// Set in an object that is the same in all of a host's processes.
pub const SHARED: u64 = 1 << 63;

/// Defines an enum that is stored as one byte.
macro_rules! byte_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $first:ident, $($variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { #[default] $first, $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[Self::$first, $(Self::$variant,)*];

            fn from_byte(byte: u8) -> Option<Self> {
                Self::ALL.get(usize::from(byte)).copied()
            }
        }

        impl<'a> Wire<'a> for $name {
            fn encode(&self, sink: &mut impl Sink) {
                sink.put(&[*self as u8]);
            }

            fn decode(input: &mut &'a [u8]) -> Option<Self> {
                Self::from_byte(u8::decode(input)?)
            }
        }
    };
}

macro_rules! calls {
    ($($symbol:ident)*) => {
        byte_enum! {
            /// Each is named as its symbol.
            #[allow(non_camel_case_types)]
            pub enum Call { $($symbol,)* }
        }

        impl Call {
            pub fn symbol(self) -> &'static CStr {
                const SYMBOLS: &[&str] = &[$(concat!(stringify!($symbol), "\0")),*];
                CStr::from_bytes_with_nul(SYMBOLS[self as usize].as_bytes()).unwrap_or_default()
            }
        }
    };
}

calls! {
    pthread_create pthread_exit pthread_join pthread_tryjoin_np pthread_timedjoin_np
    pthread_clockjoin_np thrd_create thrd_join

    fork vfork posix_spawn posix_spawnp popen pclose system exit wait waitpid waitid wait3 wait4

    pthread_mutex_lock pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock
    pthread_mutex_unlock mtx_lock mtx_timedlock mtx_unlock
    pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock
    pthread_rwlock_clockrdlock pthread_rwlock_wrlock pthread_rwlock_trywrlock
    pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock pthread_rwlock_unlock
    pthread_spin_lock pthread_spin_trylock pthread_spin_unlock

    pthread_cond_init pthread_cond_destroy pthread_cond_wait pthread_cond_timedwait
    pthread_cond_clockwait pthread_cond_signal pthread_cond_broadcast
    cnd_wait cnd_timedwait cnd_signal cnd_broadcast
    sem_wait sem_trywait sem_timedwait sem_clockwait sem_post sem_close
    pthread_barrier_wait syscall

    sleep usleep nanosleep clock_nanosleep thrd_sleep
    pause sigsuspend sigwait sigwaitinfo sigtimedwait
    poll __poll_chk ppoll __ppoll_chk select pselect epoll_wait epoll_pwait epoll_pwait2

    read __read_chk readv eventfd_read _IO_file_read recv __recv_chk recvfrom __recvfrom_chk recvmsg
    recvmmsg
    write writev eventfd_write _IO_file_write send sendto sendmsg sendmmsg
    accept accept4 connect close shutdown flock lockf lockf64 semop semtimedop msgrcv
    pread pread64 __pread_chk __pread64_chk preadv preadv64 preadv2 preadv64v2
    pwrite pwrite64 pwritev pwritev64 pwritev2 pwritev64v2
    fsync fdatasync syncfs msync sendfile sendfile64 copy_file_range splice
}

impl Call {
    /// What the program's source calls it.
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::syscall => b"futex",
            Self::__poll_chk => b"poll",
            Self::__ppoll_chk => b"ppoll",
            Self::__read_chk | Self::_IO_file_read => b"read",
            Self::_IO_file_write => b"write",
            Self::__recv_chk => b"recv",
            Self::__recvfrom_chk => b"recvfrom",
            Self::lockf64 => b"lockf",
            Self::pread64 | Self::__pread_chk | Self::__pread64_chk => b"pread",
            Self::preadv64 => b"preadv",
            Self::preadv64v2 => b"preadv2",
            Self::pwrite64 => b"pwrite",
            Self::pwritev64 => b"pwritev",
            Self::pwritev64v2 => b"pwritev2",
            Self::sendfile64 => b"sendfile",
            _ => self.symbol().to_bytes(),
        }
    }
}

byte_enum! {
    /// The recording's actions of the same names.
    pub enum Step {
        None, Spawn, Begin, End, Join, Fork, Exit, Reap, Lock, Unlock, Wait, Signal, Barrier,
        Timeout, Sleep, Poll, Write,
    }
}

wire_struct! {
    /// What is recorded of a call: a step, a span, or both.
    #[derive(Copy)]
    pub struct Entry {
        pub call: Call,
        pub step: Step,
        pub has_span: bool,
        pub start: u64,
        pub object: u64,
    }
}

impl Entry {
    /// The small fields in one word, which is zero if there is nothing to record.
    pub fn summary(&self) -> u32 {
        if self.step == Step::None && !self.has_span {
            return 0;
        }
        u32::from_le_bytes([self.call as u8, self.step as u8, self.has_span.into(), 0])
    }

    pub fn from_summary(summary: u32, start: u64, object: u64) -> Option<Self> {
        let [call, step, has_span, _] = summary.to_le_bytes();
        let (call, step) = (Call::from_byte(call)?, Step::from_byte(step)?);
        (summary != 0).then_some(Self { call, step, has_span: has_span != 0, start, object })
    }
}
