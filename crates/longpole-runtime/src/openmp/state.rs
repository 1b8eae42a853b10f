//! What a thread is doing in OpenMP, whichever runtime tells of it.
//!
//! A waiting thread may run tasks. So a wait belongs to the task that waits, and is recorded in
//! pieces: one for each stretch in which that task is the thread's current one.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use longpole_spool::message::Message;
use longpole_spool::openmp::{Ending, Waiting};

use crate::{clock, thread};

/// About a microsecond. A wait for tasks that is shorter was only a look for the next one.
const BRIEF_TICKS: u64 = 2048;
/// After so many brief waits for tasks, a wait is written only once it has proved long.
const BRIEF_STREAK: u32 = 16;
/// A thread that makes or ends tasks in quick succession tells of it ever more seldom.
const LONGEST_SILENCE_TICKS: u64 = 1 << 17;

/// An implicit or explicit task, in the word that OMPT keeps for a tool. All zeroes is a task
/// outside any team.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Task(u64);

impl Task {
    const ACTIVITY: u64 = 7;
    const WORKER: u64 = 8;
    const ROUND_SHIFT: u32 = 4;
    const WAITS: [Waiting; 5] =
        [Waiting::Barrier, Waiting::Join, Waiting::Idle, Waiting::Taskwait, Waiting::Taskgroup];

    fn in_team(region: u32, is_worker: bool) -> Self {
        Self(u64::from(region) << 32 | if is_worker { Self::WORKER } else { 0 })
    }

    /// Zero if the thread is alone, and so has nobody to wait for.
    pub fn region(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn is_worker(self) -> bool {
        self.0 & Self::WORKER != 0
    }

    /// How many of the region's barriers it has passed.
    pub fn round(self) -> u32 {
        self.0 as u32 >> Self::ROUND_SHIFT
    }

    fn past_barrier(self) -> Self {
        let low = (self.0 as u32).wrapping_add(1 << Self::ROUND_SHIFT);
        Self(u64::from(self.region()) << 32 | u64::from(low)).running()
    }

    /// The region and the round, which a team's threads have in common.
    fn place(self) -> u64 {
        self.running().0 & !Self::WORKER
    }

    /// The place in which the region last made a task. Regions may share the word.
    fn place_of_last_task(self) -> &'static AtomicU64 {
        // A prime, since threads number their regions from multiples of a power of two.
        static PLACES: [AtomicU64; 251] = [const { AtomicU64::new(0) }; _];
        &PLACES[self.region() as usize % PLACES.len()]
    }

    pub fn waiting(self) -> Option<Waiting> {
        Self::WAITS.get((self.0 & Self::ACTIVITY).wrapping_sub(1) as usize).copied()
    }

    pub fn running(self) -> Self {
        Self(self.0 & !Self::ACTIVITY)
    }

    fn waiting_for(self, what: Waiting) -> Self {
        let index = Self::WAITS.iter().position(|&wait| wait == what);
        Self(self.running().0 | index.map_or(0, |index| index as u64 + 1))
    }
}

/// All zeroes is a new thread's state.
#[repr(C)]
pub struct State {
    task: Cell<Task>,
    /// Whether we have raised the thread's `enclosing_waits`.
    in_library: Cell<bool>,
    waiting_since: Cell<u64>,
    brief_waits: Cell<u32>,
    forked_at: Cell<u64>,
    last_region: Cell<u32>,
    told_of_tasks_at: Cell<u64>,
    silence_ticks: Cell<u64>,
    pub(super) in_lock_call: Cell<bool>,
    /// For libgomp: how many regions this thread is the master of, and the last that it began
    /// with a `_start` function.
    pub(super) regions_led: Cell<u32>,
    pub(super) started_region: Cell<usize>,
    /// For OMPT: where the program began the latest region, and whether a tool is being asked.
    pub(super) fork_site: Cell<usize>,
    pub(super) asking_tool: Cell<bool>,
}

pub fn current() -> &'static State {
    &thread::current().openmp
}

#[inline(always)]
pub fn write(message: &Message) {
    thread::current().stream.write_short(message);
}

/// The calling thread is about to make idle workers end, and may then join them.
pub fn signal_stop() {
    write(&Message::OpenMpEvent { time: clock::now(), region: 0 });
}

impl State {
    pub fn task(&self) -> Task {
        self.task.get()
    }

    /// While the thread is in the OpenMP library, its locks and futexes are not the program's.
    /// Returns whether it was.
    pub fn set_in_library(&self, inside: bool) -> bool {
        let was_inside = self.in_library.replace(inside);
        if was_inside != inside {
            let count = &thread::current().enclosing_waits;
            count.set(count.get().saturating_add_signed(if inside { 1 } else { -1 }));
        }
        was_inside
    }

    /// Makes `next` the current task. `ending` says why, in case the thread was waiting.
    #[inline]
    pub fn switch(&self, next: Task, ending: Ending) {
        let last = self.task.replace(next);
        if let Some(what) = last.waiting() {
            self.end_piece(what, last.region(), ending);
        }
        if let Some(what) = next.waiting() {
            self.begin_piece(what, next.region());
        }
        self.set_in_library(next.waiting().is_some());
    }

    fn is_put_off(&self, what: Waiting) -> bool {
        what.is_for_tasks() && self.brief_waits.get() >= BRIEF_STREAK
    }

    fn begin_piece(&self, what: Waiting, region: u32) {
        let time = clock::now();
        self.waiting_since.set(time);
        if !self.is_put_off(what) {
            write(&Message::OpenMpWait { time, what, object: region.into() });
        }
    }

    fn end_piece(&self, what: Waiting, region: u32, ending: Ending) {
        let (start, time) = (self.waiting_since.get(), clock::now());
        let is_brief = time.wrapping_sub(start) < BRIEF_TICKS;
        if self.is_put_off(what) {
            if is_brief {
                return;
            }
            write(&Message::OpenMpWait { time: start, what, object: region.into() });
        }
        if what.is_for_tasks() {
            self.brief_waits.set(if is_brief { self.brief_waits.get() + 1 } else { 0 });
        }
        write(&Message::OpenMpResume { time, ending });
    }

    /// Returns false if there is nobody to wait for, or the thread is waiting already.
    #[inline]
    pub fn wait(&self, what: Waiting) -> bool {
        let task = self.task();
        let begins = task.region() != 0 && task.waiting().is_none();
        if begins {
            self.switch(task.waiting_for(what), Ending::Nothing);
        }
        begins
    }

    pub fn resume(&self, ending: Ending) {
        self.switch(self.task().running(), ending);
    }

    pub fn pass_barrier(&self) {
        let next = self.task().past_barrier();
        self.switch(next, Ending::Barrier { round: next.round() });
    }

    /// Must come before any other thread can get the task, for [`Self::catch_up_with_tasks`].
    pub fn note_place_of_task(&self) {
        let (last, place) = (self.task().place_of_last_task(), self.task().place());
        if last.load(Relaxed) != place {
            last.store(place, Relaxed);
        }
    }

    /// libgomp can hand a task from after a barrier to a thread that is slow to leave it. The
    /// barrier is over then, and what is left of the thread's wait is for tasks alone.
    pub fn catch_up_with_tasks(&self) {
        let task = self.task();
        if task.waiting() == Some(Waiting::Barrier)
            && task.place_of_last_task().load(Relaxed) == task.past_barrier().place()
        {
            self.pass_barrier();
            self.wait(Waiting::Barrier);
        }
    }

    /// Begins a region, and returns its number. The team's size is not known yet.
    pub fn fork(&self) -> u32 {
        const BLOCK: u32 = 64;
        static NEXT_BLOCK: AtomicU32 = AtomicU32::new(0);
        self.switch(Task::default(), Ending::Event);
        let last = self.last_region.get();
        let is_used_up = last.is_multiple_of(BLOCK);
        let last = if is_used_up { NEXT_BLOCK.fetch_add(BLOCK, Relaxed) } else { last };
        self.last_region.set(last.wrapping_add(1));
        self.forked_at.set(clock::now());
        self.last_region.get()
    }

    /// The master begins the body. The workers are under way, so they do not wait for the record.
    pub fn lead(&self, region: u32, team_size: u32) {
        let region = if team_size > 1 { region } else { 0 };
        if region != 0 {
            write(&Message::OpenMpFork { time: self.forked_at.get(), region });
        }
        self.switch(Task::in_team(region, false), Ending::Nothing);
    }

    /// A worker begins the body.
    pub fn follow(&self, region: u32) {
        write(&Message::OpenMpResume { time: clock::now(), ending: Ending::Region { region } });
        self.task.set(Task::in_team(region, true));
        self.set_in_library(false);
    }

    /// Something happened that the team's threads may be waiting for.
    pub fn signal(&self) {
        if let region @ 1.. = self.task().region() {
            write(&Message::OpenMpEvent { time: clock::now(), region });
        }
    }

    /// A task was made or has ended.
    pub fn signal_task(&self) {
        let region @ 1.. = self.task().region() else { return };
        let time = clock::now();
        let (passed, silence) =
            (time.wrapping_sub(self.told_of_tasks_at.get()), self.silence_ticks.get());
        if passed >= silence {
            let is_busy = passed < 2 * silence;
            let next = if is_busy { 2 * silence } else { BRIEF_TICKS };
            self.silence_ticks.set(next.min(LONGEST_SILENCE_TICKS));
            self.told_of_tasks_at.set(time);
            write(&Message::OpenMpEvent { time, region });
        }
    }
}
