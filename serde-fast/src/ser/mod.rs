//! The encoder.

mod compound;

use std::any::TypeId;
use std::mem::needs_drop;

use serde::ser::{Serialize, SerializeMap, SerializeSeq, Serializer};

use self::compound::{Collection, Struct, Tuple};
use crate::error::Feature;
use crate::nesting::Nesting;
use crate::recognize::{self, Rows};
use crate::sink::DryRun;
use crate::wire::{self, VariantKind, VariantTag};
use crate::{Error, MAX_DEPTH, MIN_ROW, MIN_RUN, Sharing, Sink};

/// Appends the encoding of `value` to `sink`. After an error, the sink holds part of it.
#[inline]
pub fn encode<T: Serialize + ?Sized, S: Sink>(value: &T, sink: &mut S) -> Result<(), Error> {
    encode_to_depth(value, sink, MAX_DEPTH)
}

/// [`encode`], with another limit than [`MAX_DEPTH`].
#[inline]
pub fn encode_to_depth<T: Serialize + ?Sized, S: Sink>(
    value: &T,
    sink: &mut S,
    max_depth: usize,
) -> Result<(), Error> {
    Encoder { sink, nesting: Nesting::outermost(max_depth) }.value(value)
}

struct Encoder<'a, S> {
    sink: &'a mut S,
    nesting: Nesting,
}

impl<S: Sink> Encoder<'_, S> {
    /// Encodes a value whose type is known, which is the chance to recognise it.
    #[inline]
    fn value<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        if let Some(bytes) = recognize::array_bytes(value) {
            return self.sink.write(bytes);
        }
        if let Some(sharing) = Sharing::of::<T>() {
            self.sink.note_sharing(sharing);
        }
        match recognize::as_path(value) {
            Some(path) => self.serialize_bytes(path.as_os_str().as_encoded_bytes()),
            None => value.serialize(self),
        }
    }

    /// Encodes a part of a value. A type that contains itself has a destructor, or is a collection.
    #[inline]
    fn part<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        if needs_drop::<T>() && self.nesting.wants_new_stack(0) && !is_flat::<T>() {
            return self.on_new_stack(|encoder| encoder.value(value));
        }
        self.value(value)
    }

    #[cold]
    fn on_new_stack(
        self,
        go_on: impl FnOnce(Encoder<'_, S>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.nesting.on_new_stack(|nesting| go_on(Encoder { sink: self.sink, nesting }))?
    }

    #[inline]
    fn reborrow(&mut self) -> Encoder<'_, S> {
        Encoder { sink: self.sink, nesting: self.nesting }
    }

    #[inline]
    fn descend(self) -> Result<Self, Error> {
        Ok(Self { nesting: self.nesting.descend(0)?, sink: self.sink })
    }

    #[inline]
    fn elements(self, items: impl Iterator<Item: Serialize>) -> Result<(), Error> {
        let mut sequence = self.serialize_seq(Some(items.size_hint().0))?;
        for item in items {
            sequence.serialize_element(&item)?;
        }
        SerializeSeq::end(sequence)
    }

    #[inline]
    fn entries<K: Serialize, V: Serialize>(
        self,
        entries: impl Iterator<Item = (K, V)>,
    ) -> Result<(), Error> {
        let (least, most) = entries.size_hint();
        let mut map = self.serialize_map(most.filter(|most| *most == least))?;
        for (key, value) in entries {
            map.serialize_entry(&key, &value)?;
        }
        SerializeMap::end(map)
    }

    /// Writes a run of `len` elements, or hands it to the sink.
    #[inline]
    fn run(self, bytes: &[u8], len: usize, align: usize) -> Result<(), Error> {
        if bytes.len() >= MIN_RUN && self.sink.offer_run(bytes, align)? {
            return self.sink.write(&wire::mark_out_of_band(len).to_ne_bytes());
        }
        self.sink.write(&len.to_ne_bytes())?;
        self.sink.write(bytes)
    }

    /// Hands the long rows to the sink, and writes the rest. Returns false if it does not take them.
    #[inline]
    fn table(&mut self, rows: Rows<'_>) -> Result<bool, Error> {
        let sink = self.reborrow().descend()?.sink;
        let is_long = |bytes: &&[u8]| bytes.len() >= MIN_ROW;
        if !sink.offer_rows(rows.iter().map(|row| row.bytes).filter(is_long), rows.align)? {
            return Ok(false);
        }
        sink.write(&rows.len.to_ne_bytes())?;
        for row in rows.iter() {
            if is_long(&row.bytes) {
                sink.write(&wire::mark_out_of_band(row.len).to_ne_bytes())?;
            } else {
                sink.write(&row.len.to_ne_bytes())?;
                sink.write(row.bytes)?;
            }
        }
        Ok(true)
    }

    #[inline]
    fn tag(&mut self, tag: VariantTag) -> Result<(), Error> {
        self.sink.write(&tag.0.to_ne_bytes())
    }
}

/// The commonest types that have a destructor and cannot recurse. They are spared the check.
#[inline]
fn is_flat<T: ?Sized>() -> bool {
    typeid::of::<T>() == TypeId::of::<String>() || typeid::of::<T>() == TypeId::of::<Vec<u8>>()
}

macro_rules! serialize_numbers {
    ($($method:ident $number:ty,)*) => {$(
        #[inline]
        fn $method(self, value: $number) -> Result<(), Error> {
            self.sink.write(&value.to_ne_bytes())
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Sink> Serializer for Encoder<'a, S> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Collection<'a, S>;
    type SerializeMap = Collection<'a, S>;
    type SerializeTuple = Tuple<'a, S>;
    type SerializeTupleStruct = Tuple<'a, S>;
    type SerializeTupleVariant = Tuple<'a, S>;
    type SerializeStruct = Struct<'a, S>;
    type SerializeStructVariant = Struct<'a, S>;

    serialize_numbers! {
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128,
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128,
        serialize_f32 f32, serialize_f64 f64,
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.serialize_u8(value.into())
    }

    #[inline]
    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_u32(value.into())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Error> {
        self.serialize_bytes(value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.run(value, value.len(), 1)
    }

    #[inline]
    fn serialize_none(self) -> Result<(), Error> {
        self.serialize_u8(0)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        self.sink.write(&[1])?;
        self.descend()?.part(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, _: Name) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<(), Error> {
        self.descend()?.part(value)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Tuple<'a, S>, Error> {
        Ok(Tuple::new(self.descend()?, len))
    }

    #[inline]
    fn serialize_tuple_struct(self, _: Name, len: usize) -> Result<Tuple<'a, S>, Error> {
        self.sink.write(&wire::field_count(len).to_ne_bytes())?;
        self.serialize_tuple(len)
    }

    #[inline]
    fn serialize_struct(self, _: Name, _: usize) -> Result<Struct<'a, S>, Error> {
        Struct::begin(self.descend()?)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_unit_variant(self, _: Name, index: u32, variant: Name) -> Result<(), Error> {
        let [a, b, c, d] = VariantTag::new(VariantKind::Unit, index, variant).0.to_ne_bytes();
        self.sink.write(&[a, b, c, d, wire::UNIT_VARIANT])
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        mut self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<(), Error> {
        self.tag(VariantTag::new(VariantKind::Newtype, index, variant))?;
        self.serialize_newtype_struct(name, value)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_tuple_variant(
        mut self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Tuple<'a, S>, Error> {
        self.tag(VariantTag::new(VariantKind::Tuple, index, variant))?;
        self.serialize_tuple_struct(name, len)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_struct_variant(
        mut self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Struct<'a, S>, Error> {
        self.tag(VariantTag::new(VariantKind::Struct, index, variant))?;
        self.serialize_struct(name, len)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Collection<'a, S>, Error> {
        Collection::begin(self.descend()?, len)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Collection<'a, S>, Error> {
        // The formats that a dry run stands in for cannot patch a length in afterwards.
        if len.is_none() && typeid::of::<S>() == TypeId::of::<DryRun>() {
            return Err(Feature::Flatten.refuse());
        }
        self.serialize_seq(len)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(mut self, items: I) -> Result<(), Error> {
        let items = items.into_iter();
        if let Some(elements) = recognize::slice_elements(&items) {
            return self.run(elements.bytes, elements.len, elements.align);
        }
        if let Some(arrays) = recognize::slice_of_arrays(&items) {
            // The decoder takes these one array at a time, so they cannot go out of band.
            let sink = self.descend()?.sink;
            sink.write(&arrays.len.to_ne_bytes())?;
            return sink.write(arrays.bytes);
        }
        if let Some(rows) = recognize::slice_of_rows(&items)
            && self.table(rows)?
        {
            return Ok(());
        }
        if self.nesting.wants_new_stack(0) {
            return self.on_new_stack(|encoder| encoder.elements(items));
        }
        self.elements(items)
    }

    #[inline]
    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Result<(), Error> {
        if self.nesting.wants_new_stack(0) {
            return self.on_new_stack(|encoder| encoder.entries(entries.into_iter()));
        }
        self.entries(entries.into_iter())
    }
}
