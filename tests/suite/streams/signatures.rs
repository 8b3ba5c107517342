//! The places where a stream may be an argument.

use super::*;

fn copy_in_pieces(input: &mut dyn Read, output: &mut dyn Write) -> io::Result<u64> {
    io::copy(&mut input.take(5000), output)?;
    let mut piece = [0; 7];
    (0..30).try_for_each(|_| input.read_exact(&mut piece))?;
    (0..30).try_for_each(|_| output.write_all(b"!"))?;
    input.read(&mut [0; 1]).map(|count| count as u64)
}

both_backends!(
    #[test]
    fn streams_go_beside_other_arguments_and_under_any_spelling() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        #[allow(clippy::needless_lifetimes)]
        fn frame<'a>(
            title: &str,
            mut input: &'a mut (dyn std::io::Read + 'a),
            counts: &mut [u64],
            _: &mut (dyn Send + ReadSeek),
            output: &mut (dyn Write + Send),
        ) -> io::Result<String> {
            output.write_all(title.as_bytes())?;
            counts[1] = io::copy(&mut input, output)?;
            // In its own guest this is a plain call.
            close(output)?;
            Ok(title.into())
        }
        #[sandboxed(in = SB)]
        fn close(output: &mut dyn Write) -> io::Result<()> {
            output.write_all(b".")
        }
        let (input, mut counts, mut output) = (pattern(300_000), [1, 2], Vec::new());
        let title = frame("title", &mut &input[..], &mut counts, &mut io::empty(), &mut output);
        assert_eq!((title.unwrap().as_str(), counts), ("title", [1, 300_000]));
        assert!(output == [b"title", &input[..], b"."].concat());
    }

    #[test]
    fn a_proxys_methods_take_streams() {
        sandboxes!(SB);
        struct Store(Vec<u8>);
        #[sandboxed(in = SB)]
        impl Store {
            fn load(input: &mut dyn Read) -> io::Result<Self> {
                let mut bytes = Vec::new();
                input.read_to_end(&mut bytes).map(|_| Self(bytes))
            }

            fn save(&self, output: &mut (dyn Write + Send)) -> io::Result<()> {
                output.write_all(&self.0)
            }
        }
        let (store, mut output) = (StoreProxy::load(&mut &b"kept"[..]).unwrap(), Vec::new());
        store.save(&mut output).unwrap();
        assert_eq!(output, b"kept");
    }

    #[test]
    fn streams_pass_through_nested_calls_whichever_mailbox_is_small() {
        sandboxes!(
            SMALL.max_message(200),
            LARGE,
            ABOVE_SMALL.allow_calls(&[&SMALL]),
            ABOVE_LARGE.max_message(200).allow_calls(&[&LARGE])
        );
        macro_rules! chain {
            ($outer:ident, $inner:ident) => {{
                #[sandboxed(in = $inner)]
                fn inner(input: &mut dyn ReadSeek, output: &mut dyn Write) -> io::Result<u64> {
                    copy_in_pieces(input, output)
                }
                #[sandboxed(in = $outer)]
                fn outer(input: &mut dyn ReadSeek, output: &mut dyn Write) -> io::Result<u64> {
                    Ok(copy_in_pieces(input, output)? + inner(input, output)?)
                }
                outer as fn(&mut dyn ReadSeek, &mut dyn Write) -> io::Result<u64>
            }};
        }
        let run = |function: fn(&mut dyn ReadSeek, &mut dyn Write) -> io::Result<u64>| {
            let (mut input, mut output) = (Cursor::new(pattern(20_000)), Vec::new());
            (function(&mut input, &mut output).unwrap(), input.position(), output)
        };
        let outside =
            run(
                |input, output| Ok(copy_in_pieces(input, output)? + copy_in_pieces(input, output)?),
            );
        assert!(run(chain!(ABOVE_SMALL, SMALL)) == outside);
        assert!(run(chain!(ABOVE_LARGE, LARGE)) == outside);
    }

    #[test]
    fn an_error_that_is_longer_than_max_message_keeps_its_kind_and_start() {
        sandboxes!(SB.max_message(200));
        #[sandboxed(in = SB)]
        fn look(input: &mut dyn Read) -> bool {
            let error = input.read(&mut [0]).unwrap_err();
            let text = error.to_string();
            error.kind() == ErrorKind::InvalidData
                && text.starts_with("ééé")
                && text.ends_with("é...")
        }
        assert!(look(&mut reader(|_| Err(io::Error::new(
            ErrorKind::InvalidData,
            "é".repeat(500)
        )))));
    }
);
