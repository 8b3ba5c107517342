use sandgate::sandboxed;

struct Tree(String);
struct Node<'a>(&'a str);
struct Pair<'a, 'b>(&'a str, &'b str);

macro_rules! text {
    () => { &'a str };
}

#[sandboxed]
impl Pair<'_, '_> {
    fn len(&self) -> usize {
        self.0.len() + self.1.len()
    }
}

#[sandboxed(proxies(Tree))]
impl<'a> Node<'a> {
    fn of_a_copy(text: &'a str) -> Self {
        Node(text)
    }

    fn of_an_elided_copy(text: &str) -> Node<'_> {
        Node(text)
    }

    fn of_a_hidden_copy(text: text!()) -> Self {
        Node(text)
    }

    fn of_a_longer_borrow<'b: 'a>(tree: &'b Tree) -> Self {
        Node(&tree.0)
    }

    fn of_itself(&'a self) -> Self {
        Node(self.0)
    }

    fn of_either<'b>(unused: Option<&'b Self>, other: Self) -> Node<'b> {
        Node(unused.map_or(other.0, |node| node.0))
    }
}

struct Leaf<'a>(&'a str);

#[sandboxed]
impl Leaf<'_> where Self: std::any::Any {}

#[sandboxed]
impl Tree {
    fn new() -> Self {
        Tree(String::new())
    }
}

#[sandboxed]
impl std::fs::DirBuilder {
    const MODE: u32 = 0o700;
    fn new() -> Self;
}

fn main() {}
