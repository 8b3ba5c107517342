//! Writes serde's data model as CBOR.

use std::mem::needs_drop;
use std::slice;

use cbor4ii::core::enc::{self, Encode};
use cbor4ii::core::types::{Array, Bytes, Map, Nothing, Null, Tag, Undefined};
use serde::ser::{self, Serialize, Serializer};

use super::{BYTE_ARRAY, NEGATIVE_BIGNUM, POSITIVE_BIGNUM, SOME};
use crate::nesting::Nesting;
use crate::{Error, ErrorKind, Sharing, Sink, is_primitive, recognize};

/// The head of a 32-bit number, which can be filled in later.
const U32_HEAD: u8 = 0x1a;

pub(super) fn write_message<T: Serialize + ?Sized>(
    value: &T,
    sink: &mut impl Sink,
    nesting: Nesting,
) -> Result<(), Error> {
    let start = sink.position();
    sink.write(&[U32_HEAD, 0, 0, 0, 0])?;
    let mut output = Output { sink, deepest: 0 };
    Encoder { output: &mut output, nesting, level: 0, somes: 0 }.value(value)?;
    output.sink.patch(start + 1, &output.deepest.to_be_bytes());
    Ok(())
}

struct Output<'s, S> {
    sink: &'s mut S,
    deepest: u32,
}

impl<S: Sink> enc::Write for Output<'_, S> {
    type Error = Error;

    #[inline]
    fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.sink.write(bytes)
    }
}

#[inline]
fn written(result: Result<(), enc::Error<Error>>) -> Result<(), Error> {
    result.map_err(|error| match error {
        enc::Error::Write(error) => error,
        other => Error::new(ErrorKind::Unsupported, other),
    })
}

/// The place of one value.
struct Encoder<'a, 's, S> {
    output: &'a mut Output<'s, S>,
    nesting: Nesting,
    /// How many arrays and maps are around it.
    level: u32,
    /// How many `Some`s are right around it. They are written only if the value needs that.
    somes: u32,
}

impl<'a, 's, S: Sink> Encoder<'a, 's, S> {
    #[inline]
    fn value<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        // A reference may lead to a value that has a destructor.
        let may_recurse = needs_drop::<T>() || size_of_val(value) == size_of::<&u8>();
        if may_recurse && !is_primitive::<T>() && self.nesting.wants_new_stack(0) {
            return self.nesting.on_new_stack(|nesting| Self { nesting, ..self }.value(value))?;
        }
        if let Some(sharing) = Sharing::of::<T>() {
            self.output.sink.note_sharing(sharing);
        }
        value.serialize(self)
    }

    #[inline]
    fn item(self, item: impl Encode) -> Result<(), Error> {
        written(item.encode(self.output))
    }

    /// Writes an item that could be taken for the `None` of an `Option` around it.
    fn empty(mut self, item: impl Encode) -> Result<(), Error> {
        for _ in 0..self.somes {
            self = self.inside(Tag(SOME, Nothing))?;
        }
        self.item(item)
    }

    /// Writes `head`, and moves into what that begins.
    #[inline]
    fn inside(self, head: impl Encode) -> Result<Self, Error> {
        written(head.encode(self.output))?;
        self.output.deepest = self.output.deepest.max(self.level + 1);
        Ok(Self { level: self.level + 1, somes: 0, ..self })
    }

    #[inline]
    fn descend(self) -> Result<Self, Error> {
        Ok(Self { nesting: self.nesting.descend(0)?, ..self })
    }

    #[inline]
    fn variant(self, name: Name) -> Result<Self, Error> {
        let inside = self.inside(Head::Map(Some(1)))?;
        written(name.encode(inside.output)).map(|()| inside)
    }

    #[inline]
    fn parts(self, head: Head) -> Result<Parts<'a, 's, S>, Error> {
        let (Head::Array(announced) | Head::Map(announced)) = head;
        Ok(Parts { place: self.descend()?.inside(head)?, announced, count: 0 })
    }
}

#[derive(Clone, Copy)]
enum Head {
    Array(Option<usize>),
    Map(Option<usize>),
}

impl Encode for Head {
    #[inline]
    fn encode<W: enc::Write>(&self, writer: &mut W) -> Result<(), enc::Error<W::Error>> {
        match *self {
            Self::Array(Some(len)) => Array::bounded(len, writer),
            Self::Array(None) => Array::unbounded(writer),
            Self::Map(Some(len)) => Map::bounded(len, writer),
            Self::Map(None) => Map::unbounded(writer),
        }
    }
}

macro_rules! items {
    ($($method:ident $type:ty,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<(), Error> {
            self.item(value)
        }
    )*};
}

type Name = &'static str;

impl<'a, 's, S: Sink> Serializer for Encoder<'a, 's, S> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Parts<'a, 's, S>;
    type SerializeTuple = Parts<'a, 's, S>;
    type SerializeTupleStruct = Parts<'a, 's, S>;
    type SerializeTupleVariant = Parts<'a, 's, S>;
    type SerializeMap = Parts<'a, 's, S>;
    type SerializeStruct = Parts<'a, 's, S>;
    type SerializeStructVariant = Parts<'a, 's, S>;

    items! {
        serialize_bool bool, serialize_f32 f32, serialize_f64 f64, serialize_str &str,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64,
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
    }

    /// A small one would get into serde's buffer, from which no `u128` comes out. An `untagged` enum
    /// or a flattened `Option` would swallow that error.
    fn serialize_u128(self, value: u128) -> Result<(), Error> {
        self.item(Tag(POSITIVE_BIGNUM, Bytes(&value.to_be_bytes()[..])))
    }

    fn serialize_i128(self, value: i128) -> Result<(), Error> {
        match u128::try_from(value) {
            Ok(value) => self.serialize_u128(value),
            Err(_) => self.item(Tag(NEGATIVE_BIGNUM, Bytes(&(-1 - value).to_be_bytes()[..]))),
        }
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.item(Bytes(value))
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.empty(Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        Self { somes: self.somes + 1, ..self }.descend()?.value(value)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.empty(Undefined)
    }

    fn serialize_unit_struct(self, _: Name) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<(), Error> {
        self.descend()?.value(value)
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, Error> {
        self.parts(Head::Array(len))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), Error> {
        let mut items = items.into_iter();
        if typeid::of::<I::IntoIter>() == typeid::of::<slice::Iter<'_, u8>>()
            && let Some(elements) = recognize::slice_elements(&items)
        {
            return self.descend()?.item(Tag(BYTE_ARRAY, Bytes(elements.bytes)));
        }
        let (least, most) = items.size_hint();
        let mut parts = self.serialize_seq(most.filter(|most| *most == least))?;
        items.try_for_each(|item| parts.counted(&item))?;
        parts.finish()
    }

    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, Error> {
        self.parts(Head::Array(Some(len)))
    }

    fn serialize_tuple_struct(self, _: Name, len: usize) -> Result<Self::SerializeTuple, Error> {
        self.serialize_tuple(len)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, Error> {
        self.parts(Head::Map(len))
    }

    fn serialize_struct(self, _: Name, len: usize) -> Result<Self::SerializeMap, Error> {
        self.serialize_map(Some(len))
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<(), Error> {
        self.item(variant)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<(), Error> {
        self.variant(variant)?.descend()?.value(value)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTuple, Error> {
        self.variant(variant)?.serialize_tuple(len)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeMap, Error> {
        self.variant(variant)?.serialize_map(Some(len))
    }
}

/// The elements of an array, or the entries of a map.
struct Parts<'a, 's, S> {
    place: Encoder<'a, 's, S>,
    announced: Option<usize>,
    count: usize,
}

impl<S: Sink> Parts<'_, '_, S> {
    #[inline]
    fn part<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        let Encoder { nesting, level, .. } = self.place;
        Encoder { output: self.place.output, nesting, level, somes: 0 }.value(value)
    }

    #[inline]
    fn counted<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.count += 1;
        self.part(value)
    }

    #[inline]
    fn finish(self) -> Result<(), Error> {
        match self.announced {
            // A map ends as an array does.
            None => written(Array::end(self.place.output)),
            Some(len) if len == self.count => Ok(()),
            Some(_) => {
                let text = "a sequence, map or tuple announced a wrong length";
                Err(Error::new(ErrorKind::Unsupported, text))
            }
        }
    }
}

macro_rules! impl_parts {
    ($($form:ident $method:ident($($name:ident)?) { $($more:item)? })*) => {$(
        impl<S: Sink> ser::$form for Parts<'_, '_, S> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result<(), Error> {
                $(written($name.encode(self.place.output))?;)?
                self.counted(value)
            }

            #[inline]
            fn end(self) -> Result<(), Error> {
                self.finish()
            }

            $($more)?
        }
    )*};
}

impl_parts! {
    SerializeSeq serialize_element() {}
    SerializeTuple serialize_element() {}
    SerializeTupleStruct serialize_field() {}
    SerializeTupleVariant serialize_field() {}
    SerializeStruct serialize_field(name) {}
    SerializeStructVariant serialize_field(name) {}
    SerializeMap serialize_key() {
        #[inline]
        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.part(value)
        }
    }
}
