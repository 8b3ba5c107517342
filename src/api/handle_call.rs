//! Runs a function pointer on a handle's value.

use std::any::Any;

use sandgate_core::fault::{Cause, Fault, FaultKind, FunctionName};
use sandgate_core::guest::{Entry, in_guest};
use sandgate_core::os::{fork, image};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Handle;
use crate::guest::entries;
use crate::host::{self, Function, Runtime};
use crate::values::codec::Configured;
use crate::values::{
    Argument, BuiltIn, CallTypes, CallerOf, Capability, HandleLocation, Ref, ReturnValue, Types,
    Val, ViaSerde, with_capability,
};

/// The handle, the function's offset in the program, and its argument.
type Args<'a, T, A> = (Ref<'a, Handle<T>>, (Val<usize>, (Val<A>, ())));
type HandleTypes<'a, T, A, R, M> =
    Types<Configured, Args<'a, T, A>, (BuiltIn, (ViaSerde, (ViaSerde, ()))), R, M>;

impl<T: 'static> Handle<T> {
    /// Runs `function` on the value and `args`, in the guest that holds the value.
    ///
    /// The call has the codec and the limits of that guest's sandbox. `function` captures nothing, so
    /// pass what it needs in `args`. It may return whatever a sandboxed function may, such as an
    /// `io::Result` or a new `Handle`. The compiler infers `M`: write `_` for it.
    ///
    /// In the guest that holds the value, this is [`with`](Self::with). In any other guest it fails
    /// with [`Denied`](crate::FaultKind::Denied), because a guest may not choose an address for
    /// another to run. Pass the handle to a `#[sandboxed]` function there.
    ///
    /// ```
    /// use sandgate::{Fault, Handle, sandboxed};
    ///
    /// #[sandboxed]
    /// fn words() -> Result<Handle<Vec<String>>, Fault> {
    ///     Ok(Handle::new(Vec::new()))
    /// }
    ///
    /// let words = words()?;
    /// words.call(Vec::push, "sand".to_owned())?;
    /// let joined = words.call(|words, last: String| Handle::new(words.concat() + &last), "gate".into())?;
    /// assert_eq!(joined.call(|text, ()| text.len(), ())?, 8);
    /// # Ok::<(), Fault>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn call<A, R, M>(&self, function: fn(&mut T, A) -> R, args: A) -> Result<R, Fault>
    where
        A: Serialize + DeserializeOwned,
        R: ReturnValue<Configured, M>,
    {
        let name = FunctionName::Pointer(function as usize);
        let home = match location_of(self) {
            HandleLocation::Here(_) => return Ok(self.with(|value| function(value, args))),
            HandleLocation::Host(token) if !in_guest() => token.home,
            _ => {
                let text = "a guest may use another sandbox's handle only through a #[sandboxed] \
                            function, and not with Handle::call";
                return Err(Cause::new(FaultKind::Denied, text).at("of a handle", Some(name)));
            }
        };
        let owner: &dyn Any = &*home.owner;
        let runtime: &Runtime = owner.downcast_ref().expect("only runtimes own objects");
        let refused = |cause: Box<Cause>| host::report_fault(runtime, Some(&name), cause);
        if runtime.generation != fork::generation() {
            let text = "the handle's instance belongs to the process that this one is a fork of";
            return Err(refused(Cause::new(FaultKind::StaleHandle, text)));
        }
        let offset = host::offset_of(function as usize).map_err(refused)?;

        let entry = entry_of::<HandleTypes<'_, T, A, R, M>, _>(
            |(Ref(handle), (Val(offset), (Val(args), ())))| {
                // SAFETY: this entry is not in the registry, so no nested call reaches it. The only
                // request for it is the one below, whose offset the host has made from a function of
                // this type in its copy of the image.
                let function = unsafe {
                    std::mem::transmute::<usize, fn(&mut T, A) -> R>(image::base() + offset)
                };
                handle.with(|value| function(value, args))
            },
        );
        let function = Function { capabilities: 1, ..Function::new(name, entry) };
        let args = (Ref(self), (Val(offset), (Val(args), ())));
        host::call(runtime, &function, &mut CallerOf::<HandleTypes<'_, T, A, R, M>>::new(args))
    }
}

/// The code at which a guest starts to run `body`.
#[inline(always)]
fn entry_of<T: CallTypes, F: FnOnce(T::Args) -> T::Output>(_body: F) -> Entry {
    entries::closure::<T, F>
}

#[inline(always)]
fn location_of<T>(handle: &Handle<T>) -> HandleLocation {
    let shown = with_capability(
        &|visit| Argument::<Configured, BuiltIn>::capabilities(&Ref(handle), visit),
        0,
        |capability| match capability {
            Capability::Handle { location, .. } => Some(location.clone()),
            _ => None,
        },
    );
    shown.expect("a handle is a capability")
}
