//! Finds the sandbox that a function's `in` names.
//!
//! A `static` is the same in every copy of the program, so a guest looks at its own. Anything else
//! may depend on state that only the host has, so a guest asks the host, which evaluates it.

use std::any::TypeId;

use crate::guest::locate::{self, Callee, Destination, LocalSandboxGuard, PlaceKey};
use crate::host::{OWN_SANDBOX, Placement, Sandbox};
use crate::settings::environment::codec_flag;
use crate::values::{Capabilities, Capability, HandleLocation};

/// What `in` says.
#[derive(Clone, Copy)]
pub struct Place {
    evaluate: fn() -> &'static Sandbox,
    is_computed: fn() -> bool,
    /// A hash of the expression's text, and of the module that it stands in.
    spelling: u64,
    pub(super) placement: Placement,
}

/// Stands for the place of a module whose `in` names an argument. The compiler's error about a
/// function that looks for a place there shows this name.
pub struct NeedsItsOwnIn;

/// In a guest: what a function gets for the argument that its `in` names.
#[inline]
pub fn own_sandbox() -> &'static Sandbox {
    &OWN_SANDBOX
}

/// Whether a path of this type runs code on its way to a sandbox, as a `LazyLock` does.
#[inline]
pub fn is_computed<T: ?Sized + 'static>(_: &T) -> bool {
    TypeId::of::<T>() != TypeId::of::<Sandbox>() && TypeId::of::<T>() != TypeId::of::<&Sandbox>()
}

impl Place {
    /// The place of a function whose `in` names an argument.
    pub const ARGUMENT: Self =
        Self { placement: Placement::Argument, ..Self::new(own_sandbox, || false, "") };

    /// The same, for the functions that take no handle.
    #[must_use]
    pub const fn after_handles(self) -> Self {
        Self { placement: Placement::Handles, ..self }
    }

    /// The place that is written as `text`.
    pub const fn new(
        evaluate: fn() -> &'static Sandbox,
        is_computed: fn() -> bool,
        text: &str,
    ) -> Self {
        // FNV-1a, because std's hashers are not `const`.
        let (mut spelling, mut rest) = (0xcbf2_9ce4_8422_2325_u64, text.as_bytes());
        while let [byte, others @ ..] = rest {
            spelling = (spelling ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
            rest = others;
        }
        Self { evaluate, is_computed, spelling, placement: Placement::Named }
    }

    /// The sandbox, as this copy of the program sees it.
    #[inline(always)]
    pub(super) fn sandbox(self) -> &'static Sandbox {
        (self.evaluate)()
    }

    #[inline(always)]
    fn needs_the_host(self) -> bool {
        (self.is_computed)() && locate::lacks_host_state()
    }

    #[inline(always)]
    fn key(self) -> PlaceKey {
        PlaceKey { code: self.evaluate as usize as u64, spelling: self.spelling }
    }

    /// In a guest: notes that the host has found this place to be the guest's own sandbox.
    #[inline(always)]
    pub(super) fn note_as_own(self) -> LocalSandboxGuard {
        if self.needs_the_host() {
            LocalSandboxGuard::add(self.key())
        } else {
            LocalSandboxGuard::NOTHING
        }
    }

    /// In a guest: where a call of the function with this place and registry number goes.
    #[inline(always)]
    pub(super) fn destination(
        self,
        function: usize,
        given: Option<&Sandbox>,
        capabilities: Capabilities<'_>,
    ) -> Destination {
        if let Some(sandbox) = given {
            return match locate::is_inside(sandbox.identity(), &sandbox.settings) {
                true => Destination::Here(LocalSandboxGuard::NOTHING),
                false => locate::by_hint(function, sandbox.identity(), &sandbox.settings.name),
            };
        }
        match first_handle(capabilities).filter(|_| self.placement == Placement::Handles) {
            Some(HandleLocation::Here(_)) => return Destination::Here(LocalSandboxGuard::NOTHING),
            Some(HandleLocation::Imported(number)) => {
                return locate::by_hint(function, number as u64, "of a handle");
            }
            _ => {}
        }
        if self.needs_the_host()
            && let Some(destination) = locate::through_host(self.key(), function)
        {
            return destination;
        }
        let sandbox = self.sandbox();
        let settings = &sandbox.settings;
        if locate::is_inside(sandbox.identity(), settings) {
            return Destination::Here(LocalSandboxGuard::NOTHING);
        }
        Destination::Elsewhere(Callee {
            name: settings.name.clone(),
            codec_flag: codec_flag(settings),
        })
    }
}

#[inline(always)]
fn first_handle(capabilities: Capabilities<'_>) -> Option<HandleLocation> {
    let mut first = None;
    // What is wrong with a capability is found again later.
    let _ = capabilities(&mut |capability| {
        if let Capability::Handle { location, .. } = capability {
            first.get_or_insert_with(|| location.clone());
        }
        Ok(())
    });
    first
}
