//! Arrays that are longer than serde's.

use std::array::from_fn;

use super::prelude::*;
use crate::harness::*;

both_backends!(
    static SB: Sandbox = Sandbox::named("arrays").backend(BACKEND);

    twins! { (in = super::SB)
        pub fn mixed(mut key: [u8; 64], salt: &[u32; LONG], more: Option<&[u8; 33]>) -> [u8; 64] {
            if let Some(more) = more {
                return std::array::from_fn(|at| more[at % 33]);
            }
            key.iter_mut().zip(salt).for_each(|(byte, salt)| *byte ^= *salt as u8);
            key
        }

        pub fn reversed<const N: usize>(mut words: [String; N]) -> Result<[String; N], String> {
            words.first().ok_or("empty")?;
            words.reverse();
            Ok(words)
        }

        pub fn nested(rows: Vec<[i16; 40]>, square: [[u8; 33]; 33]) -> (u8, Option<Vec<[i16; 40]>>) {
            (square[32][31], (!rows.is_empty()).then_some(rows))
        }

        pub fn bounded_whole<T, const N: usize>(array: [T; N], _lent: &[T; N]) -> Option<[T; N]>
        where
            [T; N]: serde::Serialize + serde::de::DeserializeOwned,
        {
            Some(array)
        }

        pub fn short(id: [u8; SHORT], ids: Vec<[u8; SHORT]>) -> [u8; SHORT] {
            ids.into_iter().fold(id, Ord::max)
        }

        pub fn count<'a>(out: &'a mut [u64; 40], points: &mut [Point; 33]) {
            let out: &'a mut [u64] = out;
            out.iter_mut().zip(1..).for_each(|(place, number)| *place += number);
            points[32].y = 9;
        }
    }

    #[test]
    fn a_body_sees_what_it_would_outside() {
        in_turn!(SB);
        assert_same!(
            mixed(from_fn(|at| at as u8), &from_fn(|at| at as u32 * 3), None),
            mixed([0; 64], &[0; LONG], Some(&from_fn(|at| at as u8))),
            reversed([]),
            reversed(from_fn::<_, 32, _>(|at| at.to_string())),
            reversed(from_fn::<_, 33, _>(|at| at.to_string())),
            nested(vec![], [[1; 33]; 33]),
            nested(vec![[-1; 40], from_fn(|at| at as i16)], [from_fn(|at| at as u8); 33]),
            bounded_whole([1, 2], &[3, 4]),
            short([1; SHORT], vec![[0; SHORT], from_fn(|at| at as u8 + 1)]),
        );
    }

    #[test]
    fn a_long_array_is_written_back() {
        in_turn!(SB);
        let [inside, outside] = [boxed::count, plain::count].map(|count| {
            let (mut numbers, mut points) = ([5; 40], from_fn(|_| Point { x: 0, y: 0 }));
            count(&mut numbers, &mut points);
            (numbers, points)
        });
        assert_eq!(inside, outside);
    }
);
