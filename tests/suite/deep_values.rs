//! The limit on nesting is a number of levels, whatever the build, the codec or the caller's stack.

use std::thread;

use sandgate::{Callback, Format};
use serde::{Deserialize, Serialize};

use crate::codecs::Cbor;
use crate::harness::*;

/// Two levels a node, and enough fields for large frames in a debug build.
#[derive(Serialize, Deserialize, Default)]
struct Node {
    tag: String,
    text: Option<String>,
    position: u64,
    id: Option<String>,
    class: Option<String>,
    children: Vec<Node>,
}

impl Node {
    fn nested(nodes: usize) -> Self {
        let above = |child| {
            let mut parent = Self::default();
            parent.children.push(child);
            parent
        };
        (1..nodes).fold(Self::default(), |child, _| above(child))
    }

    fn depth(&self) -> usize {
        std::iter::successors(Some(self), |node| node.children.first()).count()
    }
}

/// Without recursion, so that only the library's use of the stack is tested.
impl Drop for Node {
    fn drop(&mut self) {
        while let Some(mut child) = self.children.pop() {
            self.children.append(&mut child.children);
        }
    }
}

/// Two levels a link, each with a kilobyte inline, and no sequence between them.
#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "large frames are the point")]
enum Expression {
    Leaf,
    Boxed(Box<Expression>, [[u8; 32]; 32]),
    Named { inner: Option<Box<Expression>> },
}

const FORMATS: &[Format] = &[
    Format::Fast,
    #[cfg(feature = "bincode")]
    Format::Bincode,
    #[cfg(feature = "cbor")]
    Format::Cbor,
];

fn on_small_stack(work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, work).unwrap();
    });
}

/// Checks, in both directions, that `nodes` cross and one more does not.
fn assert_deepest(sandbox: &'static Sandbox, nodes: usize) {
    let receive = |nodes| sandbox.call(Node::nested, nodes).map(|tree| tree.depth());
    let send = |nodes| sandbox.call(|tree: Node| tree.depth(), Node::nested(nodes));
    on_small_stack(|| {
        assert_eq!((receive(nodes).unwrap(), send(nodes).unwrap()), (nodes, nodes));
        for fault in [receive(nodes + 1).unwrap_err(), send(nodes + 1).unwrap_err()] {
            assert_eq!(fault.kind(), FaultKind::TooLarge, "{fault}");
            assert_mentions(fault, "max_depth");
        }
    });
}

fn in_each_format(backend: Backend, max_depth: Option<usize>, check: fn(&'static Sandbox)) {
    for &format in FORMATS {
        let sandbox = Sandbox::named("deep").backend(backend).codec(format).stack_size(256 << 10);
        let sandbox = crate::probes::leaked(match max_depth {
            Some(levels) => sandbox.max_depth(levels),
            None => sandbox,
        });
        let _lease = Lease::new(backend, &[sandbox]);
        check(sandbox);
    }
}

both_backends!(
    #[test]
    fn all_256_levels_cross() {
        needs_backend!();
        in_each_format(BACKEND, None, |sandbox| assert_deepest(sandbox, 128));
    }

    #[test]
    fn boxes_of_large_types_reach_the_limit_too() {
        needs_backend!();
        in_each_format(BACKEND, None, |sandbox| {
            let nested = (0..80).fold(Expression::Leaf, |inner, _| {
                let inner = Some(Box::new(inner));
                Expression::Boxed(Expression::Named { inner }.into(), [[7; 32]; 32])
            });
            on_small_stack(|| drop(sandbox.call(|same| same, nested).unwrap()));
        });
    }

    #[test]
    fn max_depth_raises_the_limit() {
        needs_backend!();
        in_each_format(BACKEND, Some(4000), |sandbox| assert_deepest(sandbox, 2000));
    }

    #[test]
    fn max_depth_holds_for_setups_callbacks_and_nested_calls() {
        #[sandboxed(in = OUTER)]
        fn relay(tree: &mut Node, swap: Callback<'_, Node, Node>) -> usize {
            *tree = echo(swap.call(std::mem::take(tree)));
            tree.depth()
        }
        #[sandboxed(in = INNER)]
        fn echo(tree: Node) -> Node {
            tree
        }
        sandboxes!(OUTER.max_depth(1000).allow_calls(&[&INNER]), INNER.max_depth(1000));
        OUTER.setup(|tree: Node| assert_eq!(tree.depth(), 500), Node::nested(500)).unwrap();
        let mut tree = Node::nested(499);
        let mut deepen = |tree: Node| Node::nested(tree.depth() + 1);
        assert_eq!(relay(&mut tree, Callback::new(&mut deepen)), 500);
        assert_eq!(tree.depth(), 500);
    }

    #[test]
    #[cfg(feature = "async")]
    fn max_depth_holds_for_futures() {
        #[sandboxed(in = SB)]
        async fn echo(tree: Node) -> Node {
            tree
        }
        sandboxes!(SB.max_depth(1000));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(echo(Node::nested(500))).depth(), 500);
    }

    #[test]
    fn a_users_codec_has_the_same_limit() {
        #[sandboxed(in = SB, codec = Cbor)]
        fn echo(tree: Node) -> Result<Node, Fault> {
            Ok(tree)
        }
        sandboxes!(SB);
        on_small_stack(|| {
            assert_eq!(echo(Node::nested(120)).unwrap().depth(), 120);
            assert_eq!(kind_of(echo(Node::nested(129)).map(drop)), FaultKind::TooLarge);
        });
    }
);
