//! The outline, when a type reads another form than it wrote.

use std::fmt::Debug;

use bincode::config::standard;
use serde::de::{self, DeserializeOwned, VariantAccess};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_fast::ErrorKind::{Invalid, Unsupported};
use serde_fast::guard::{Limited, Recorder, positional, with_outline};
use serde_fast::{Budget, Error, MAX_DEPTH};

use crate::support::assert_refused;

/// The message and its outline.
pub fn write(value: &impl Serialize) -> (Vec<u8>, Vec<u8>) {
    let recorder = Recorder::new(MAX_DEPTH, true);
    let bytes = bincode::serde::encode_to_vec(recorder.watch(value), standard()).unwrap();
    (bytes, recorder.finish().unwrap())
}

pub fn read<T: DeserializeOwned>((bytes, outline): (Vec<u8>, Vec<u8>)) -> Result<T, Error> {
    let decode = || {
        positional();
        bincode::serde::borrow_decode_from_slice::<Limited<T>, _>(&bytes, standard())
    };
    match with_outline(&mut Budget::new(1 << 30), outline, decode) {
        (_, Some(refusal)) => Err(refusal),
        (result, None) => result.map(|(value, _)| value.0).map_err(|e| Error::new(Invalid, e)),
    }
}

#[track_caller]
fn assert_read_as<T: DeserializeOwned + PartialEq + Debug>(written: impl Serialize, expected: T) {
    assert_eq!(read::<T>(write(&written)).unwrap(), expected);
}

macro_rules! types {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize, Debug, PartialEq, Clone, Copy)]
        $item
    )*};
}

types! {
    enum Mode { Off, On }
    enum Switch { Off, On }
    enum Reversed { On, Off }
    #[serde(rename = "Mode")]
    enum Namesake { On, Off }
    enum Colour { Red, Green }
    enum Shifted { #[serde(skip)] _Skipped, First, Second }
    struct Point { x: i32, y: i32 }
    struct Size { width: i32, height: i32 }
    #[serde(rename = "Point")]
    struct Polar { radius: i32, angle: i32 }
    #[serde(rename = "Point")]
    struct Pair(i32, i32);
    struct Framed { point: Point }
    struct Crossed { #[serde(skip_serializing)] a: u8, #[serde(skip_deserializing)] b: u8 }
}

const POINT: Point = Point { x: 1, y: 2 };
const SIZE: Size = Size { width: 1, height: 2 };

#[test]
fn a_variant_read_as_a_number_does_not_name_the_next() {
    assert_read_as((Mode::Off, Switch::On), (0u32, Switch::On));
    assert_read_as((Mode::Off, Mode::On), (0u8, Mode::On));
    assert_read_as((Mode::Off, Colour::Red), (0u8, Colour::Red));
}

#[test]
fn nor_one_with_the_same_type_name_and_index() {
    assert_read_as((Mode::Off, Namesake::On), (0u32, Namesake::On));
}

#[test]
fn a_number_read_as_a_variant_does_not_take_the_next_name() {
    assert_read_as((0u32, Switch::On), (Mode::Off, Switch::On));
    assert_read_as((0u32, Namesake::On), (Mode::Off, Namesake::On));
}

#[test]
fn structs_and_tuples_stand_for_each_other() {
    let polar = Polar { radius: 3, angle: 4 };
    assert_read_as((POINT, SIZE), ((1, 2), SIZE));
    assert_read_as((POINT, polar), ((1, 2), polar));
    assert_read_as(((1, 2), polar), (POINT, polar));
    assert_read_as(Pair(1, 2), POINT);
    assert_read_as(Framed { point: POINT }, POINT);
    assert_read_as(POINT, Framed { point: POINT });
}

#[test]
fn another_type_may_have_other_names() {
    assert_read_as(POINT, SIZE);
    assert_read_as(Mode::On, Colour::Green);
    assert_read_as(Mode::On, Reversed::On);
}

#[test]
fn the_checks_go_on_after_another_form() {
    struct Shown;
    impl Serialize for Shown {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(&format_args!("{}{}", Mode::On as u8, Mode::Off as u8))
        }
    }
    let first = Shifted::First;
    assert_read_as((Mode::On, POINT, first), (1u8, [1, 2], first));
    assert_read_as((Shown, "a", first), ("10".to_owned(), vec![b'a'], first));
    assert_read_as((Some(7u8), vec![8u8], first), ([1u8, 7, 1, 8], first));
    let crossed = write(&(POINT, Crossed { a: 1, b: 2 }));
    assert_refused(read::<([i32; 2], Crossed)>(crossed), Unsupported, "skip");
}

/// One number is read as four, so the reader is three values ahead.
#[test]
fn a_reader_that_has_lost_count_changes_nothing() {
    let (off, on) = (Mode::Off, Mode::On);
    assert_read_as((0f32, [off, on, on, on]), ([0u8; 4], [off, on, on, on]));
    let written = write(&(0f32, off, [0u8; 2], Reversed::On));
    let result = read::<([u8; 4], Mode, [u8; 2], Reversed)>(written);
    assert_refused(result, Unsupported, "another form");
}

#[test]
fn a_tag_that_asks_for_a_number_gets_one() {
    #[derive(Deserialize, Debug, PartialEq)]
    #[serde(transparent)]
    struct Number(u32);
    #[derive(Debug, PartialEq)]
    struct ByNumber(Number);
    impl<'de> de::Visitor<'de> for ByNumber {
        type Value = Self;
        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a mode")
        }
        fn visit_enum<A: de::EnumAccess<'de>>(self, access: A) -> Result<Self, A::Error> {
            let (number, variant) = access.variant()?;
            variant.unit_variant().map(|()| Self(number))
        }
    }
    impl<'de> Deserialize<'de> for ByNumber {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_enum("Mode", &["Off", "On"], Self(Number(0)))
        }
    }
    assert_read_as(Mode::On, ByNumber(Number(1)));
}

#[test]
fn another_type_may_not_have_the_same_fields_in_another_order() {
    types! {
        struct Swapped { y: i32, x: i32 }
        enum Shape { At { x: i32, y: i32 } }
        enum SwappedShape { At { y: i32, x: i32 } }
    }
    assert_refused(read::<Swapped>(write(&POINT)), Unsupported, "other fields");
    let shape = write(&Shape::At { x: 1, y: 2 });
    assert_refused(read::<SwappedShape>(shape), Unsupported, "other fields");
}

#[test]
fn a_repeat_that_is_read_as_another_type_is_refused() {
    types! { struct Swapped { y: i32, x: i32 } }
    #[derive(Debug)]
    struct Tagged;
    impl<'de> Deserialize<'de> for Tagged {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_tuple(2, Tagged)
        }
    }
    impl<'de> de::Visitor<'de> for Tagged {
        type Value = Self;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a tag and a point")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut parts: A) -> Result<Self, A::Error> {
            match parts.next_element()? {
                Some(true) => parts.next_element::<Swapped>().map(|_| self),
                _ => parts.next_element::<Point>().map(|_| self),
            }
        }
    }
    let with_last = |tag| write(&[vec![(false, POINT); 99], vec![(tag, POINT)]].concat());
    assert_eq!(read::<Vec<Tagged>>(with_last(false)).unwrap().len(), 100);
    assert_refused(read::<Vec<Tagged>>(with_last(true)), Unsupported, "other fields");
}

#[test]
fn a_repeat_is_checked_in_each_place_where_it_occurs() {
    types! { struct Swapped { y: i32, x: i32 } }
    let mut late = vec![(POINT, None); 100];
    late.push((POINT, Some(POINT)));
    assert_read_as(&late, late.clone());
    assert_refused(
        read::<Vec<(Point, Option<Swapped>)>>(write(&late)),
        Unsupported,
        "other fields",
    );
}

#[test]
fn a_repeat_that_writes_other_fields_is_refused() {
    struct Fickle(&'static str);
    impl Serialize for Fickle {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut fields = serializer.serialize_struct("Point", 2)?;
            fields.serialize_field("x", &1)?;
            fields.serialize_field(self.0, &2)?;
            fields.end()
        }
    }
    let with_last = |name| {
        write(&Vec::from_iter([["y"; 99].as_slice(), &[name]].concat().into_iter().map(Fickle)))
    };
    assert_eq!(read::<Vec<Point>>(with_last("y")).unwrap(), [POINT; 100]);
    assert_refused(read::<Vec<Point>>(with_last("z")), Unsupported, "other fields");
}

#[test]
fn a_repeat_does_not_take_the_fingerprint_of_a_namesake_inside_it() {
    types! {
        #[serde(rename = "Point")]
        struct Outer { inner: Inner, rest: u8 }
        #[serde(rename = "Point")]
        struct Inner { mode: Shifted }
    }
    let value = vec![Outer { inner: Inner { mode: Shifted::Second }, rest: 3 }; 100];
    assert_read_as(&value, value.clone());
}

#[test]
fn the_count_is_kept_through_vectors_of_primitives() {
    let value = (vec![7u16; 70_000], vec![true; 3], Vec::<f32>::new(), Shifted::Second);
    assert_read_as(&value, value.clone());
}
