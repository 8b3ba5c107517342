//! Wraps a format's serializer, to bound the nesting and to record the outline.

use std::cell::{Cell, OnceCell};
use std::fmt::{self, Display, Write};
use std::mem::needs_drop;

use serde::ser::{self, Serialize, Serializer};

use super::fingerprint::{Fingerprint, NameSet, Owner, normalized_hash};
use super::outline::OutlineWriter;
use crate::error::Feature;
use crate::nesting::Nesting;
use crate::wire::FieldNames;
use crate::{Error, ErrorKind, Sharing, is_primitive, recognize};

/// Watches one value while another format encodes it.
pub struct Recorder {
    max_depth: usize,
    is_positional: bool,
    outline: OutlineWriter,
    sharing: Cell<Sharing>,
    refusal: OnceCell<Error>,
}

impl Recorder {
    /// With `is_positional`, it refuses what only a self-describing format can carry.
    #[inline]
    pub fn new(max_depth: usize, is_positional: bool) -> Self {
        let (outline, sharing, refusal) = Default::default();
        Self { max_depth, is_positional, outline, sharing, refusal }
    }

    /// What the format should encode in place of `value`.
    #[inline]
    pub fn watch<'a, T: Serialize>(&'a self, value: &'a T) -> impl Serialize + 'a {
        Outermost { value, recorder: self }
    }

    /// What the value holds that can change, or be shared, behind a `&`.
    #[inline]
    pub fn sharing(&self) -> Sharing {
        self.sharing.get()
    }

    /// The outline, for [`with_outline`](super::with_outline), or why the encoding was stopped.
    #[inline]
    pub fn finish(self) -> Result<Vec<u8>, Error> {
        self.refusal.into_inner().map_or(Ok(self.outline.finish()), Err)
    }

    #[inline]
    fn advance(&self, steps: usize) {
        self.outline.position.advance(steps);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn record_variant(&self, name: Name, index: u32, variant: Name, has_data: bool) -> Owner {
        let owner = Owner::of_variant(name, index);
        self.outline.record(owner, Fingerprint::variant(variant, has_data));
        self.advance(1);
        owner
    }

    /// Records `error`, and words it as the format's own.
    #[cold]
    fn refuse<E: ser::Error>(&self, error: Error) -> E {
        E::custom(self.refusal.get_or_init(|| error))
    }
}

struct Outermost<'a, T> {
    value: &'a T,
    recorder: &'a Recorder,
}

impl<T: Serialize> Serialize for Outermost<'_, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let recorder = self.recorder;
        // Some formats measure a value before they write it.
        recorder.outline.clear();
        let nesting = Nesting::outermost(recorder.max_depth);
        Context { recorder, nesting }.watch(self.value).serialize(serializer)
    }
}

/// Where in the whole value a wrapper works.
#[derive(Clone, Copy)]
struct Context<'a> {
    recorder: &'a Recorder,
    nesting: Nesting,
}

/// A value or serializer whose parts are watched in turn.
struct Recording<'a, T> {
    inner: T,
    context: Context<'a>,
}

impl<'a> Context<'a> {
    #[inline]
    fn watch<T>(self, inner: T) -> Recording<'a, T> {
        Recording { inner, context: self }
    }

    #[inline]
    fn descend<E: ser::Error>(self) -> Result<Self, E> {
        match self.nesting.descend(0) {
            Ok(nesting) => Ok(Self { nesting, ..self }),
            Err(error) => Err(self.recorder.refuse(error)),
        }
    }

    /// Enters a value that has `announced` parts.
    #[inline]
    fn parts<C, E: ser::Error>(
        self,
        announced: Option<usize>,
        begin: impl FnOnce() -> Result<C, E>,
    ) -> Result<Compound<'a, C>, E> {
        let context = self.descend()?;
        Ok(Compound { inner: begin()?, context, announced, count: 0 })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn named_fields<C, E: ser::Error>(
        self,
        owner: Owner,
        begin: impl FnOnce() -> Result<C, E>,
    ) -> Result<NamedFields<'a, C>, E> {
        let context = self.descend()?;
        let number = self.recorder.outline.record(owner, Fingerprint(0));
        let (names, name_set, count) = Default::default();
        Ok(NamedFields { inner: begin()?, context, number, owner, names, name_set, count })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn unnamed_fields<C, E: ser::Error>(
        self,
        owner: Owner,
        len: usize,
        begin: impl FnOnce() -> Result<C, E>,
    ) -> Result<Compound<'a, C>, E> {
        self.recorder.outline.record(owner, Fingerprint::unnamed(len));
        self.parts(Some(len), begin)
    }

    /// Out of line, so that the usual case keeps its context in registers.
    #[cold]
    #[inline(never)]
    fn on_new_stack<T: Serialize + ?Sized, S: Serializer>(
        self,
        value: &T,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let go_on = |nesting| Self { nesting, ..self }.watch(value).serialize(serializer);
        self.nesting.on_new_stack(go_on).map_err(|error| self.recorder.refuse(error))?
    }
}

impl<T: Serialize + ?Sized> Serialize for Recording<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { inner, context } = *self;
        // A reference may lead to a value that has a destructor.
        let may_recurse = needs_drop::<T>() || size_of_val(inner) == size_of::<&u8>();
        if may_recurse && !is_primitive::<T>() && context.nesting.wants_new_stack(0) {
            return context.on_new_stack(inner, serializer);
        }
        if let Some(mut sharing) = Sharing::of::<T>() {
            sharing.add(context.recorder.sharing.get());
            context.recorder.sharing.set(sharing);
        }
        inner.serialize(context.watch(serializer))
    }
}

macro_rules! forward {
    ($steps:literal: $($method:ident($($argument:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method(self, $($argument: $type)?) -> Result<S::Ok, S::Error> {
            self.context.recorder.advance($steps);
            self.inner.$method($($argument)?)
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Recording<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Compound<'a, S::SerializeSeq>;
    type SerializeMap = Compound<'a, S::SerializeMap>;
    type SerializeTuple = Compound<'a, S::SerializeTuple>;
    type SerializeTupleStruct = Compound<'a, S::SerializeTupleStruct>;
    type SerializeTupleVariant = Compound<'a, S::SerializeTupleVariant>;
    type SerializeStruct = NamedFields<'a, S::SerializeStruct>;
    type SerializeStructVariant = NamedFields<'a, S::SerializeStructVariant>;

    forward! { 1:
        serialize_bool(value: bool) serialize_char(value: char)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32)
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32)
        serialize_u64(value: u64) serialize_u128(value: u128)
        serialize_i64(value: i64) serialize_i128(value: i128)
        serialize_f32(value: f32) serialize_f64(value: f64)
        serialize_none()
    }

    forward! { 0: serialize_unit() serialize_unit_struct(name: Name) }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<S::Ok, S::Error> {
        self.context.recorder.advance(1 + value.len());
        self.inner.serialize_str(value)
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<S::Ok, S::Error> {
        self.context.recorder.advance(1 + value.len());
        self.inner.serialize_bytes(value)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let text = Measured { value, len: Cell::new(0) };
        let result = self.inner.collect_str(&text);
        self.context.recorder.advance(1 + text.len.get());
        result
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.context.recorder.advance(1);
        self.inner.serialize_some(&self.context.descend()?.watch(value))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_struct(name, &self.context.descend()?.watch(value))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        self.context.recorder.advance(1);
        self.context.parts(len, || self.inner.serialize_seq(len))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let mut items = items.into_iter();
        // Primitives have nothing to watch but their number.
        if let Some(elements) = recognize::slice_elements(&items) {
            self.context.descend()?.recorder.advance(1 + elements.len);
            return self.inner.collect_seq(items);
        }
        let (least, most) = items.size_hint();
        let mut sequence = self.serialize_seq(most.filter(|most| *most == least))?;
        items.try_for_each(|item| ser::SerializeSeq::serialize_element(&mut sequence, &item))?;
        ser::SerializeSeq::end(sequence)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        if len.is_none() && self.context.recorder.is_positional {
            return Err(self.context.recorder.refuse(Feature::Flatten.refuse()));
        }
        self.context.recorder.advance(1);
        self.context.parts(len, || self.inner.serialize_map(len))
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, S::Error> {
        self.context.parts(Some(len), || self.inner.serialize_tuple(len))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_tuple_struct(
        self,
        name: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleStruct, S::Error> {
        let begin = || self.inner.serialize_tuple_struct(name, len);
        self.context.unnamed_fields(Owner::of_struct(name), len, begin)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        self.context.named_fields(Owner::of_struct(name), || self.inner.serialize_struct(name, len))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_unit_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
    ) -> Result<S::Ok, S::Error> {
        self.context.recorder.record_variant(name, index, variant, false);
        self.inner.serialize_unit_variant(name, index, variant)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.context.recorder.record_variant(name, index, variant, true);
        let value = self.context.descend()?.watch(value);
        self.inner.serialize_newtype_variant(name, index, variant, &value)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        let owner = self.context.recorder.record_variant(name, index, variant, true);
        let begin = || self.inner.serialize_tuple_variant(name, index, variant, len);
        self.context.unnamed_fields(owner, len, begin)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        let owner = self.context.recorder.record_variant(name, index, variant, true);
        self.context
            .named_fields(owner, || self.inner.serialize_struct_variant(name, index, variant, len))
    }
}

/// Text that remembers how long it was when it was last formatted.
struct Measured<'a, T: ?Sized> {
    value: &'a T,
    len: Cell<usize>,
}

impl<T: Display + ?Sized> Display for Measured<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Counting<'a, W>(W, &'a Cell<usize>);
        impl<W: Write> Write for Counting<'_, W> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.1.set(self.1.get() + text.len());
                self.0.write_str(text)
            }
        }
        self.len.set(0);
        write!(Counting(formatter, &self.len), "{}", self.value)
    }
}

/// Elements, entries or the fields of a tuple.
struct Compound<'a, C> {
    inner: C,
    context: Context<'a>,
    announced: Option<usize>,
    count: usize,
}

impl<C> Compound<'_, C> {
    /// A positional format has written the announced length, and its reader will believe that.
    #[inline]
    fn checked<E: ser::Error>(self) -> Result<C, E> {
        let recorder = self.context.recorder;
        if recorder.is_positional && self.announced.is_some_and(|len| len != self.count) {
            let text = "a sequence, map or tuple announced a wrong length";
            return Err(recorder.refuse(Error::new(ErrorKind::Unsupported, text)));
        }
        Ok(self.inner)
    }
}

macro_rules! impl_parts {
    ($($form:ident $method:ident { $($more:item)? })*) => {$(
        impl<C: ser::$form> ser::$form for Compound<'_, C> {
            type Ok = C::Ok;
            type Error = C::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), C::Error> {
                self.count += 1;
                self.inner.$method(&self.context.watch(value))
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.checked()?.end()
            }

            $($more)?
        }
    )*};
}

impl_parts! {
    SerializeSeq serialize_element {}
    SerializeTuple serialize_element {}
    SerializeTupleStruct serialize_field {}
    SerializeTupleVariant serialize_field {}
    SerializeMap serialize_key {
        #[inline]
        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), C::Error> {
            self.inner.serialize_value(&self.context.watch(value))
        }
    }
}

/// Named fields. Their fingerprint is filled in once all the names have been seen.
struct NamedFields<'a, C> {
    inner: C,
    context: Context<'a>,
    number: usize,
    owner: Owner,
    names: FieldNames,
    name_set: NameSet,
    count: usize,
}

macro_rules! impl_named_fields {
    ($($form:ident)*) => {$(
        impl<C: ser::$form> ser::$form for NamedFields<'_, C> {
            type Ok = C::Ok;
            type Error = C::Error;

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: Name,
                value: &T,
            ) -> Result<(), C::Error> {
                let normalized_name = normalized_hash(name);
                self.names.push_hash(normalized_name);
                self.name_set = self.name_set.with(normalized_name);
                self.count += 1;
                self.inner.serialize_field(name, &self.context.watch(value))
            }

            fn skip_field(&mut self, name: Name) -> Result<(), C::Error> {
                if self.context.recorder.is_positional {
                    return Err(self.context.recorder.refuse(Error::skipped_field(name)));
                }
                self.inner.skip_field(name)
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn end(self) -> Result<C::Ok, C::Error> {
                let fingerprint = Fingerprint::fields(self.count, self.names);
                let owner = self.owner.with_fields(self.name_set);
                self.context.recorder.outline.amend(self.number, owner, fingerprint);
                self.inner.end()
            }
        }
    )*};
}
impl_named_fields!(SerializeStruct SerializeStructVariant);
