//! The methods that use a sandbox.

use sandgate_core::fault::{Cause, Fault, FaultKind, FunctionName, Outcome};
use sandgate_core::guest::in_guest;
use sandgate_core::host::Refusal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Report, Stats};
use crate::guest::entries::{PointerTypes, function_pointer};
use crate::guest::locate::is_inside;
use crate::host::{self, Function, Sandbox};
use crate::settings::Backend;
use crate::settings::environment::codec_flag;
use crate::values::{CallerOf, Val, codec};

/// Calls, and the life of the guests.
impl Sandbox {
    /// Runs `function` on `args` in this sandbox.
    ///
    /// ```
    /// let sum = sandgate::default_sandbox!().call(|(a, b)| a + b, (40u32, 2u32));
    /// assert_eq!(sum.unwrap(), 42);
    /// ```
    #[inline]
    pub fn call<A, R>(&self, function: fn(A) -> R, args: A) -> Result<R, Fault>
    where
        A: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        let name = FunctionName::Pointer(function as usize);
        let refused = |cause: Box<Cause>| cause.at(&self.settings.name, Some(name.clone()));
        if in_guest() {
            if is_inside(self.identity(), &self.settings) {
                return Ok(function(args));
            }
            let text = "a guest may call another sandbox only through a #[sandboxed] function";
            return Err(refused(Cause::new(FaultKind::Denied, text)));
        }
        let offset = host::offset_of(function as usize).map_err(refused)?;
        let mut caller = CallerOf::<PointerTypes<A, R>>::new((Val(offset), (Val(args), ())));
        host::call(self.runtime(), &Function::new(name, function_pointer::<A, R>), &mut caller)
    }

    /// Runs `function` on `args` in every guest now, and again in each fresh one before its first call.
    ///
    /// If it faults now, it is not kept and fails no other call. Guests that had already run it keep
    /// its effects.
    pub fn setup<A: Serialize + DeserializeOwned>(
        &self,
        function: fn(A),
        args: A,
    ) -> Result<(), Fault> {
        self.setup_named(FunctionName::Pointer(function as usize), function, args)
    }

    pub(crate) fn setup_named<A: Serialize + DeserializeOwned>(
        &self,
        name: FunctionName,
        function: fn(A),
        args: A,
    ) -> Result<(), Fault> {
        let add = || -> Outcome<()> {
            let request = self.encode_request(function as usize, &args)?;
            self.runtime().add_setup(Function::new(name, function_pointer::<A, ()>), request)
        };
        add().map_err(|cause| cause.at(&self.settings.name, None))
    }

    /// Runs `function` on `args` in a guest of its own. Every later guest starts from the state that
    /// it left, and then runs the [`setup`](Self::setup)s.
    ///
    /// It starts from scratch, not from an earlier snapshot, and the sandbox's timeout does not
    /// apply. If it succeeds, the guests that exist are discarded as by [`reset`](Self::reset).
    /// If it faults or returns `Err`, or no guest can start from its state, nothing changes.
    ///
    /// A later guest is like a child of `fork`, and shares nothing with another. So it fails with
    /// [`Denied`](crate::FaultKind::Denied) if it leaves a thread running, or a pipe, a socket or
    /// shared memory open.
    ///
    /// The function runs again whenever its state is not at hand: for each further guest under `mpk`
    /// or `none`, after [`shutdown`](Self::shutdown), and after 16 faults under
    /// [`Threat::HostileCode`](crate::Threat::HostileCode). Give it only input that you trust, since
    /// whatever takes it over has every later guest.
    ///
    /// ```
    /// use std::sync::OnceLock;
    ///
    /// static WORDS: sandgate::Sandbox = sandgate::Sandbox::named("words").transient();
    /// static SQUARES: OnceLock<Vec<u64>> = OnceLock::new();
    ///
    /// let build = |count: u64| SQUARES.get_or_init(|| (0..count).map(|n| n * n).collect()).len();
    /// assert_eq!(WORDS.snapshot(build, 1000).unwrap(), 1000);
    /// assert_eq!(WORDS.call(|n: usize| SQUARES.get().unwrap()[n], 12).unwrap(), 144);
    /// ```
    pub fn snapshot<A, R>(&self, function: fn(A) -> R, args: A) -> Result<R, Fault>
    where
        A: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        self.snapshot_named(FunctionName::Pointer(function as usize), function, args)
    }

    pub(crate) fn snapshot_named<A, R>(
        &self,
        name: FunctionName,
        function: fn(A) -> R,
        args: A,
    ) -> Result<R, Fault>
    where
        A: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        let take = || {
            let request = self.encode_request(function as usize, &args)?;
            let function = Function::new(name.clone(), function_pointer::<A, R>);
            self.runtime().take_snapshot(function, request)
        };
        take().map_err(|cause| cause.at(&self.settings.name, Some(name.clone())))
    }

    /// The request for a call that is kept, to be run again.
    fn encode_request(&self, function: usize, args: &impl Serialize) -> Outcome<Vec<u8>> {
        if self.runtime().session.is_some() {
            let text = "a session cannot change its sandbox's guests; call this on the sandbox";
            return Err(Cause::new(FaultKind::Denied, text));
        }
        let (offset, flags) = (host::offset_of(function)?, codec_flag(&self.settings)?);
        Ok(codec::kept_request(offset, args, flags, self.settings.max_depth)?)
    }

    /// Starts all instances and spares now, so that no call has to. Under `mpk`, that is as many as
    /// the address space has room for.
    pub fn warm_up(&self) -> Result<(), Fault> {
        self.runtime().warm_up().map_err(|cause| cause.at(&self.settings.name, None))
    }

    /// Ends the calls that are running or queued with [`Cancelled`](crate::FaultKind::Cancelled), also
    /// in its sessions. Later calls work.
    ///
    /// Any thread may call it, and it does not wait. A guest that was in a call is discarded, even if
    /// that call just manages to return. One that is in a callback fails when the callback returns.
    ///
    /// ```
    /// static SLOW: sandgate::Sandbox = sandgate::Sandbox::named("slow");
    ///
    /// let call = std::thread::spawn(|| SLOW.call::<(), ()>(|()| loop {}, ()));
    /// while SLOW.stats().calls == 0 {
    ///     std::thread::yield_now();
    /// }
    /// SLOW.cancel();
    /// assert_eq!(call.join().unwrap().unwrap_err().kind(), sandgate::FaultKind::Cancelled);
    /// ```
    pub fn cancel(&self) {
        self.runtime().cancel();
    }

    /// Discards all instances and spares. One that is in a call finishes it first; this does not wait for that.
    /// A session keeps its guest.
    /// The values of handles that have been dropped are dropped first.
    pub fn reset(&self) {
        self.runtime().reset();
    }

    /// Waits for running calls and the destructors of dropped handles, then discards all instances,
    /// those of sessions too, and frees the sandbox's protection key or processes. A later call starts it again.
    pub fn shutdown(&self) {
        self.runtime().shutdown();
    }

    /// The backend in use. It starts the sandbox if need be.
    pub fn active_backend(&self) -> Result<Backend, Fault> {
        self.runtime()
            .started()
            .map(|active| active.kind)
            .map_err(|cause| cause.at(&self.settings.name, None))
    }

    /// Says what is enforced, and why on this backend. It starts the sandbox if need be.
    pub fn report(&self) -> Report {
        Report::new(self.runtime())
    }

    /// Each distinct thing that its guests were refused in this process, oldest first.
    ///
    /// The list outlasts faults, [`reset`](Self::reset) and [`shutdown`](Self::shutdown). It keeps
    /// 256 entries, and then ends in one that [counts the rest](Refusal::is_overflow). With
    /// `SANDGATE_EXPLAIN=1` each new entry is also printed to stderr. [`report`](Self::report)
    /// merges the settings that they name into one line.
    ///
    /// ```
    /// static PARSER: sandgate::Sandbox = sandgate::Sandbox::named("parser");
    ///
    /// assert!(PARSER.call(|()| std::fs::read("/etc/passwd").is_err(), ()).unwrap());
    /// let refusal = &PARSER.refusals()[0];
    /// assert_eq!(refusal.path(), Some("/etc/passwd".as_ref()));
    /// assert!(refusal.to_string().contains(r#".allow_read(&["/etc/passwd"])"#));
    /// ```
    pub fn refusals(&self) -> Vec<Refusal> {
        self.runtime().source.refusals.list()
    }

    /// Counts of what has happened in this process.
    pub fn stats(&self) -> Stats {
        Stats::of(self.runtime())
    }
}
