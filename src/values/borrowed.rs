//! Slices and strings as arguments.
//!
//! A guest uses a slice of numbers where it lies: in the request, or in the host's own memory if
//! it may read that. Any bytes are valid numbers, so such a slice needs no decoding.

use std::ffi::{CStr, OsStr};
use std::path::Path;
use std::ptr;

use sandgate_core::os::read_once::copy_once;
use sandgate_core::protocol::CallFlags;
use sandgate_core::protocol::cursor::invalid;
use serde_fast::{Error, ErrorKind, Sink, is_primitive, os_str};

use super::codec::CodecFor;
use super::losses::{self, Visibility};
use super::{Argument, BuiltIn, Lender, Mut, Receiver, Ref, Sender, one_way};

/// A long slice starts on a cache line, where copies and vector code run best.
#[inline]
fn alignment<T>(bytes: usize) -> usize {
    if bytes >= 1024 { 64 } else { align_of::<T>() }
}

/// Writes a slice of numbers into the message, and returns its position there.
#[inline]
fn send_in_place<T>(numbers: &[T], sender: &mut Sender<'_>) -> Result<usize, Error> {
    assert!(is_primitive::<T>());
    sender.writer.word(numbers.len())?;
    sender.writer.align(alignment::<T>(size_of_val(numbers)))?;
    let position = sender.writer.position();
    // SAFETY: numbers have no padding.
    sender.writer.write(unsafe {
        std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers))
    })?;
    Ok(position)
}

#[inline]
fn receive_in_place<T>(receiver: &mut Receiver<'_>) -> Result<*mut [T], Error> {
    let len = receiver.reader.word()?;
    let bytes = len.saturating_mul(size_of::<T>());
    receiver.reader.align(alignment::<T>(bytes))?;
    Ok(ptr::slice_from_raw_parts_mut(receiver.reader.skip(bytes)?.cast(), len))
}

#[inline]
fn send_numbers<T>(numbers: &[T], sender: &mut Sender<'_>) -> Result<usize, Error> {
    if !sender.flags.contains(CallFlags::BORROW) {
        return send_in_place(numbers, sender);
    }
    // The limit means the same whether or not the bytes are copied.
    sender.writer.word(numbers.len())?;
    sender.writer.word(numbers.as_ptr() as usize)?;
    sender.writer.charge(size_of_val(numbers).saturating_sub(size_of::<usize>())).map(|()| 0)
}

#[inline]
fn receive_numbers<T>(receiver: &mut Receiver<'_>) -> Result<*mut [T], Error> {
    if !receiver.flags.contains(CallFlags::BORROW) {
        return receive_in_place(receiver);
    }
    let len = receiver.reader.word()?;
    Ok(ptr::slice_from_raw_parts_mut(receiver.reader.word()? as *mut T, len))
}

fn send_each<T>(
    items: &[T],
    sender: &mut Sender<'_>,
    put: impl Fn(&T, &mut Sender<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    sender.writer.word(items.len())?;
    items.iter().try_for_each(|item| put(item, sender))
}

fn lend_each<C: CodecFor<T>, T>(
    items: &[T],
    visibility: Visibility,
    sender: &mut Sender<'_>,
) -> Result<usize, Error> {
    send_each(items, sender, |item, sender| losses::put::<C, T>(item, visibility, sender))
        .map(|()| 0)
}

fn receive_each<C: CodecFor<T>, T>(receiver: &mut Receiver<'_>) -> Result<Vec<T>, Error> {
    let len = receiver.reader.word()?;
    receiver.budget.charge(len.saturating_mul(size_of::<T>().max(1)))?;
    (0..len).map(|_| C::read(receiver)).collect()
}

fn receive_updates<C: CodecFor<T>, T>(
    len: usize,
    receiver: &mut Receiver<'_>,
) -> Result<Vec<T>, Error> {
    if receiver.reader.word()? != len {
        return Err(invalid("a `&mut` slice came back with another length"));
    }
    receiver.budget.charge(len.saturating_mul(size_of::<T>().max(1)))?;
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|error| Error::new(ErrorKind::TooLarge, error))?;
    for _ in 0..len {
        items.push(losses::take_update::<C, T>(receiver)?);
    }
    Ok(items)
}

/// A `&mut` slice as it has come back.
pub enum SliceUpdate<T> {
    /// The guest has changed them in place, at this position.
    NumbersAt(usize),
    Items(Vec<T>),
}

/// A slice as a guest holds it.
pub enum Slice<T> {
    Numbers(*mut [T]),
    Items(Vec<T>),
}

impl<T> Slice<T> {
    #[inline]
    fn pointer(&mut self) -> *mut [T] {
        match self {
            Self::Numbers(numbers) => *numbers,
            Self::Items(items) => items.as_mut_slice(),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<C: CodecFor<T>, T> Argument<C, BuiltIn> for Ref<'_, [T]> {
    type Held = Slice<T>;
    one_way!();

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
        if is_primitive::<T>() {
            send_numbers(self.0, sender)
        } else {
            lend_each::<C, T>(self.0, Visibility::Shared, sender)
        }
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Slice<T>, Error> {
        if is_primitive::<T>() {
            receive_numbers(receiver).map(Slice::Numbers)
        } else {
            receive_each::<C, T>(receiver).map(Slice::Items)
        }
    }

    #[inline]
    fn lend(held: Lender<Slice<T>>) -> Self {
        // SAFETY: the items are in `held`, or are aligned numbers that the host leaves alone until
        // the call ends. A lender's borrows end with that.
        Ref(unsafe { &*held.lend().pointer() })
    }
}

#[diagnostic::do_not_recommend]
impl<C: CodecFor<T>, T> Argument<C, BuiltIn> for Mut<'_, [T]> {
    type Held = Slice<T>;
    type Update = SliceUpdate<T>;

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
        if !is_primitive::<T>() {
            return lend_each::<C, T>(self.0, Visibility::Exclusive, sender);
        }
        send_in_place(self.0, sender).inspect(|_| sender.kept = sender.writer.position())
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Slice<T>, Error> {
        if !is_primitive::<T>() {
            return receive_each::<C, T>(receiver).map(Slice::Items);
        }
        receive_in_place(receiver)
            .map(Slice::Numbers)
            .inspect(|_| receiver.kept = receiver.reader.position())
    }

    #[inline]
    fn lend(held: Lender<Slice<T>>) -> Self {
        // SAFETY: as for `Ref`; numbers lie in the request, which the guest may write.
        Mut(unsafe { &mut *held.lend().pointer() })
    }

    #[inline]
    fn send_back(held: &Slice<T>, sender: &mut Sender<'_>) -> Result<(), Error> {
        match held {
            Slice::Numbers(_) => Ok(()),
            Slice::Items(items) => send_each(items, sender, C::write),
        }
    }

    #[inline]
    fn receive_back(
        &self,
        position: usize,
        receiver: &mut Receiver<'_>,
    ) -> Result<SliceUpdate<T>, Error> {
        if !is_primitive::<T>() {
            return receive_updates::<C, T>(self.0.len(), receiver).map(SliceUpdate::Items);
        }
        // The position and the length are the caller's own, so the guest has no say in them.
        let is_there = receiver.reader.consumed(position, size_of_val(self.0)).is_some();
        is_there
            .then_some(SliceUpdate::NumbersAt(position))
            .ok_or_else(|| invalid("a `&mut` slice did not come back"))
    }

    #[inline]
    fn commit(self, update: SliceUpdate<T>, reply: &Receiver<'_>) {
        match update {
            SliceUpdate::NumbersAt(position) => {
                let size = size_of_val(self.0);
                let numbers = reply.reader.consumed(position, size).filter(|_| is_primitive::<T>());
                let numbers = numbers.expect("`receive_back` has found the numbers");
                // SAFETY: the reader vouches for `size` bytes. Whatever bytes a guest races in are
                // valid numbers.
                unsafe { copy_once(numbers, self.0.as_mut_ptr().cast(), size) };
            }
            SliceUpdate::Items(mut items) => self.0.swap_with_slice(&mut items),
        }
    }
}

/// Implements `&$type` by its bytes. The guest checks them, since another guest may have sent them.
macro_rules! by_bytes {
    ($($type:ty: $to_bytes:expr, $from_bytes:expr;)*) => {$(
        impl<C> Argument<C, BuiltIn> for Ref<'_, $type> {
            type Held = *const $type;
            one_way!();

            #[inline]
            fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
                let to_bytes: fn(&$type) -> &[u8] = $to_bytes;
                send_numbers(to_bytes(self.0), sender)
            }

            #[inline]
            fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
                let from_bytes: fn(&[u8]) -> Option<&$type> = $from_bytes;
                // SAFETY: only a guest gets here, and the host leaves the bytes alone until the call ends.
                let bytes = unsafe { &*receive_numbers::<u8>(receiver)? };
                from_bytes(bytes).map(ptr::from_ref).ok_or_else(|| invalid(concat!("an invalid ", stringify!($type))))
            }

            #[inline]
            fn lend(held: Lender<Self::Held>) -> Self {
                // SAFETY: `receive` made it from bytes that stay until the call ends.
                Ref(unsafe { &**held.lend() })
            }
        }
    )*};
}

by_bytes! {
    str: str::as_bytes, |bytes| std::str::from_utf8(bytes).ok();
    CStr: CStr::to_bytes_with_nul, |bytes| CStr::from_bytes_with_nul(bytes).ok();
    OsStr: OsStr::as_encoded_bytes, os_str::from_bytes;
    Path: |path| path.as_os_str().as_encoded_bytes(), |bytes| os_str::from_bytes(bytes).map(Path::new);
}
