use sandgate::sandboxed;

#[derive(Default)]
struct Tree(String);
#[derive(Clone, Copy)]
struct Node<'a>(&'a str);

impl Tree {
    fn root(&self) -> Node<'_> {
        Node(&self.0)
    }

    fn named<'a>(&self, name: &'a str) -> Node<'a> {
        Node(name)
    }

    fn copied(&self, _: &Tree) -> Node<'_> {
        self.root()
    }

    fn forever(&'static self) -> Node<'static> {
        self.root()
    }

    fn clear(&mut self) {}
}

// A list cannot claim more than the real method gives.
#[sandboxed(proxies(Node))]
impl Tree {
    fn default() -> Self;
    fn root(&self) -> Node<'_>;
    fn clear(&mut self);
    fn named(&self, name: &str) -> Node<'_>;
    fn copied<'a>(&self, other: &'a Tree) -> Node<'a>;
    fn forever(&self) -> Node<'_>;
}

#[sandboxed]
impl Node<'_> {
    fn clone(&self) -> Self;
}

trait Implies {
    type Error;
}

impl<T> Implies for T {
    type Error = sandgate::Fault;
}

// An alias cannot make the lifetime `'static`.
type StaticResult<T> = Result<T, <&'static T as Implies>::Error>;
struct Leaf<'a>(&'a str);

#[sandboxed(proxies(Tree as TreeProxy))]
impl<'a> Leaf<'a> {
    fn new(tree: &'a Tree) -> StaticResult<Self> {
        Ok(Leaf(&tree.0))
    }
}

// The guest's borrow lasts until the drop, so the host's does too.
fn main() {
    let mut tree = TreeProxy::default();
    let _root = tree.root();
    tree.clear();
}
