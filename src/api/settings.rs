//! The settings, each declared once for a `static` and for the builder.

use std::time::Duration;

use sandgate_core::policy::Switches;

use super::SandboxBuilder;
use crate::host::Sandbox;
use crate::settings::{
    Backend, Format, HostMemory, LARGEST_MESSAGE, OnRefusal, Settings, Start, Threat, Transport,
};

/// Puts each `const fn` on `Sandbox`, and gives the builder a method that calls it.
macro_rules! settings {
    ($(
        $(#[$attribute:meta])*
        pub const fn $name:ident($($receiver:ident)+ $(, $value:ident: $type:ty)?) -> Self $body:block
    )*) => {
        /// Settings. Each is a `const fn`, so that a sandbox can be a `static`.
        impl Sandbox {$(
            $(#[$attribute])*
            #[must_use]
            pub const fn $name($($receiver)+ $(, $value: $type)?) -> Self $body
        )*}

        impl SandboxBuilder {$(
            #[doc = concat!("See [`Sandbox::", stringify!($name), "`].")]
            pub fn $name(self $(, $value: $type)?) -> Self {
                Self(self.0.$name($($value)?))
            }
        )*}
    };
}

impl Sandbox {
    /// A sandbox with the default settings. Faults and events show its name.
    pub const fn named(name: &'static str) -> Self {
        Self::new(Settings::new(name))
    }

    const fn allow(mut self, switch: Switches) -> Self {
        self.settings.grants.switches = self.settings.grants.switches.union(switch);
        self
    }
}

settings!(
    /// Pins the backend, whatever `SANDGATE_BACKEND` says. By default it is `mpk` where that works.
    pub const fn backend(mut self, backend: Backend) -> Self {
        self.settings.backend = Some(backend);
        self
    }

    /// Says what the sandbox must withstand. The default is [`Threat::Bugs`].
    pub const fn threat(mut self, threat: Threat) -> Self {
        self.settings.threat = threat;
        self
    }

    /// Says whether an `mpk` guest may read the host's memory. By default it may not.
    pub const fn host_memory(mut self, host_memory: HostMemory) -> Self {
        self.settings.host_memory = host_memory;
        self
    }

    /// Lets up to `count` guests serve callers in parallel, each with its own state. The default is 1.
    ///
    /// A guest starts when calls overlap, or at [`warm_up`](Self::warm_up). New threads are spread
    /// over those that have started, and each keeps to its own while that is free.
    ///
    /// # Panics
    /// If `count` is 0 or more than 4096.
    pub const fn instances(mut self, count: usize) -> Self {
        assert!(count >= 1 && count <= 4096, "a sandbox has from 1 to 4096 instances");
        self.settings.instances = count;
        self
    }

    /// Keeps `count` fresh guests ready, so that a caller need not wait for one. The default is 0.
    ///
    /// A thread of the host starts them and runs the [`setup`](Self::setup)s, from the first call or
    /// [`warm_up`](Self::warm_up) on. They come on top of the [`instances`](Self::instances). When none
    /// is ready, a caller starts its own.
    ///
    /// # Panics
    /// If `count` is more than 4096.
    pub const fn spares(mut self, count: usize) -> Self {
        assert!(count <= 4096, "a sandbox has at most 4096 spares");
        self.settings.spares = count;
        self
    }

    /// Starts every call from a fresh guest, so a [`Handle`](crate::Handle) is stale at once.
    pub const fn transient(mut self) -> Self {
        self.settings.transient = true;
        self
    }

    /// Ends a call that runs for longer, not counting its time in the queue or in callbacks.
    /// By default there is no limit. [`deadline`](Self::deadline) counts those too.
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Bounds a whole call: its time in the queue, the start of a guest, the body, callbacks and
    /// streams. Past that it fails with [`Timeout`](crate::FaultKind::Timeout). By default there is
    /// no limit.
    ///
    /// Nothing can interrupt a callback or a stream of the host. While one blocks, the guest is ended
    /// and its instance goes to the next caller; the call itself fails as soon as that returns.
    pub const fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = Some(deadline);
        self
    }

    /// With `count` callers waiting for an instance, fails the next at once with
    /// [`Busy`](crate::FaultKind::Busy). With 0, nobody waits. By default there is no limit.
    pub const fn max_queue(mut self, count: usize) -> Self {
        self.settings.max_queue = Some(count);
        self
    }

    /// Replaces a guest once it has served `count` calls, so that a leak cannot grow for ever. One
    /// that has live [`Handle`](crate::Handle)s serves on until the last has gone.
    ///
    /// # Panics
    /// If `count` is 0.
    pub const fn max_calls(mut self, count: u64) -> Self {
        assert!(count >= 1, "a guest serves at least one call");
        self.settings.max_calls = Some(count);
        self
    }

    /// Ends a guest that has had no call for this long, or at most a quarter longer. One that has
    /// live [`Handle`](crate::Handle)s stays, and so do [`spares`](Self::spares). By default guests stay.
    pub const fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = Some(timeout);
        self
    }

    /// Makes the guest's `log` records, `tracing` events and stderr lines events of the host, in the
    /// caller's span.
    ///
    /// The caller's thread emits them before the call returns or faults, with the targets
    /// `sandgate::guest` and `sandgate::stderr`. Filters see a record's own target, which is also in
    /// the field `guest.target`. Stderr is then not printed. Text is escaped and bounded. Beyond 4096
    /// records or 1 MiB in one call, only the last 32 are kept, and an event counts the others.
    ///
    /// This takes the guest's global logger and subscriber, so do not install others in a `setup`.
    ///
    /// ```
    /// use sandgate::{Sandbox, sandboxed};
    ///
    /// static FONTS: Sandbox = Sandbox::named("fonts").forward_logs();
    ///
    /// #[sandboxed(in = FONTS)]
    /// fn load(name: &str) {
    ///     tracing::warn!(name, "no such font");
    /// }
    ///
    /// tracing::info_span!("request").in_scope(|| load("Futura"));
    /// ```
    pub const fn forward_logs(mut self) -> Self {
        self.settings.forwards_logs = true;
        self
    }

    /// Ends a guest that has more than `bytes` of its own in RAM. By default there is no limit.
    ///
    /// Near the limit its use is sampled every millisecond during calls, so a guest can pass it by what it
    /// touches in that time. Slices among the arguments do not count: they stay in the message,
    /// which [`max_message`](Self::max_message) bounds.
    pub const fn memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = Some(bytes);
        self
    }

    /// Sets the size of a guest's main stack, from 64 KiB to 2 GiB. The default is 8 MiB.
    pub const fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = bytes;
        self
    }

    /// Bounds each message, both encoded and decoded. The default is 1 GiB, and more than 16 GiB
    /// counts as 16 GiB. On a 32-bit target both are 32 MiB.
    pub const fn max_message(mut self, bytes: usize) -> Self {
        self.settings.max_message = if bytes < LARGEST_MESSAGE { bytes } else { LARGEST_MESSAGE };
        self
    }

    /// Bounds the nesting of each value in a message. The default is 256 levels.
    ///
    /// Each struct, tuple, enum variant with data, `Some`, sequence and map is one level. Encoding
    /// and decoding map the stack that they need. Dropping a value does not: it recurses on the
    /// caller's stack, so choose a limit that this can bear. A nested call is bounded by both sandboxes.
    pub const fn max_depth(mut self, levels: usize) -> Self {
        self.settings.max_depth = levels;
        self
    }

    /// Lets guests use TCP and UDP, and read the files that name resolution needs.
    pub const fn allow_network(self) -> Self {
        self.allow(Switches::NETWORK)
    }

    /// Lets guests read `/usr/share`, `/usr/local/share`, the system's fonts with their
    /// configuration and caches, and its CA certificates.
    ///
    /// A guest learns from these what is installed. A library's own directory in `/etc` still needs
    /// [`allow_read`](Self::allow_read).
    ///
    /// ```
    /// # use sandgate::Sandbox;
    /// static TEXT: Sandbox = Sandbox::named("text").allow_system_data();
    ///
    /// assert!(TEXT.call(|()| std::fs::read_dir("/usr/share").is_ok(), ()).unwrap());
    /// ```
    pub const fn allow_system_data(self) -> Self {
        self.allow(Switches::SYSTEM_DATA)
    }

    /// Lets guests make symbolic links, hard links and FIFOs in writable paths.
    ///
    /// A link never leads a guest out of its grants. It can lead the host anywhere, and a FIFO can
    /// block it, so look at what a guest has left before you open it.
    ///
    /// ```
    /// # use sandgate::Sandbox;
    /// static TAR: Sandbox = Sandbox::named("tar").temp_dir(1 << 20).allow_links();
    ///
    /// let leads_out = |()| {
    ///     std::os::unix::fs::symlink("/etc/passwd", "/tmp/link").unwrap();
    ///     std::fs::read("/tmp/link").is_ok()
    /// };
    /// assert!(!TAR.call(leads_out, ()).unwrap());
    /// ```
    pub const fn allow_links(self) -> Self {
        self.allow(Switches::LINKS)
    }

    /// Lets guests have memory that is writable and executable, at once or through two mappings.
    /// [`report`](Self::report) says what that gives up.
    ///
    /// Compilers at run time need it, and so do libffi's closures. It makes a bug easier to exploit.
    ///
    /// ```
    /// # use sandgate::Sandbox;
    /// static REGEX: Sandbox = Sandbox::named("regex").allow_jit();
    ///
    /// assert!(REGEX.report().to_string().contains("allow_jit"));
    /// ```
    pub const fn allow_jit(self) -> Self {
        self.allow(Switches::JIT)
    }

    /// Runs a guest's own handlers for `SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE` and `SIGTRAP`.
    /// By default those signals are faults at once.
    ///
    /// Some garbage collectors and virtual machines need it. A guest that handles a real crash
    /// goes on with damaged state, and the host sees no fault.
    ///
    /// ```
    /// # use sandgate::Sandbox;
    /// static VM: Sandbox = Sandbox::named("vm").allow_fault_handlers();
    ///
    /// assert!(VM.report().to_string().contains("allow_fault_handlers"));
    /// ```
    pub const fn allow_fault_handlers(self) -> Self {
        self.allow(Switches::FAULT_HANDLERS)
    }

    /// Gives each guest an empty `/tmp` of its own, which holds up to `bytes` and goes with the guest.
    ///
    /// `TMPDIR` names it. A path under `/tmp` that is granted by name stays the real one.
    ///
    /// It holds one file for each 4 KiB, but from 256 to 65,536. Where the kernel allows, it is a
    /// tmpfs: a write past the bound fails with `ENOSPC`, and the files take RAM that
    /// [`memory_limit`](Self::memory_limit) does not count. Elsewhere, as under Docker's default
    /// profile, it is a private directory whose size is sampled, and a guest that passes the bound
    /// ends with [`OutOfMemory`](crate::FaultKind::OutOfMemory). [`report`](Self::report) says which.
    ///
    /// ```
    /// # use sandgate::Sandbox;
    /// static SORT: Sandbox = Sandbox::named("sort").temp_dir(64 << 20);
    ///
    /// SORT.call(|()| std::fs::write("/tmp/run-1", "abc").unwrap(), ()).unwrap();
    /// SORT.reset();
    /// assert_eq!(SORT.call(|()| std::fs::read_dir("/tmp").unwrap().count(), ()).unwrap(), 0);
    /// ```
    pub const fn temp_dir(mut self, bytes: usize) -> Self {
        self.settings.grants.temp_bytes = Some(bytes);
        self
    }

    /// Says what happens when a guest is refused a file that exists. The default is
    /// [`OnRefusal::Errno`].
    ///
    /// ```
    /// # use sandgate::{FaultKind, OnRefusal, Sandbox};
    /// static STRICT: Sandbox = Sandbox::named("strict").on_refusal(OnRefusal::Fault);
    ///
    /// let fault = STRICT.call(|()| std::fs::read("/etc/passwd").is_ok(), ()).unwrap_err();
    /// assert_eq!(fault.kind(), FaultKind::Denied);
    /// assert!(fault.to_string().contains("/etc/passwd"));
    /// ```
    pub const fn on_refusal(mut self, on_refusal: OnRefusal) -> Self {
        self.settings.grants.faults_on_refusal = matches!(on_refusal, OnRefusal::Fault);
        self
    }

    /// Says what a guest's memory starts as. [`Start::Fork`] pins the process backend.
    pub const fn start(mut self, start: Start) -> Self {
        self.settings.start = start;
        self
    }

    /// Pins the codec of functions that name none, whatever `SANDGATE_CODEC` says.
    pub const fn codec(mut self, format: Format) -> Self {
        self.settings.format = Some(format);
        self
    }

    /// Says how messages reach a worker, when the backend is `process`.
    pub const fn transport(mut self, transport: Transport) -> Self {
        self.settings.transport = transport;
        self
    }
);
