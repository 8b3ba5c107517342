use sandgate::sandboxed;

struct Tree;
struct Node<'a>(&'a Tree);
struct Label<'a>(&'a str);
struct Pair<'a, 'b>(&'a Tree, &'b Tree);

#[sandboxed]
impl Tree {
    fn label(&self) -> Label<'_> {
        Label("")
    }
}

#[sandboxed]
impl<'a> Pair<'a, 'a> {}

#[sandboxed(proxies(Tree, Pair))]
#[allow(mismatched_lifetime_syntaxes)]
impl<'a> Node<'a> {
    fn tree(&self) -> Option<&Tree> {
        Some(self.0)
    }

    fn hidden(&mut self) -> Node {
        Node(self.0)
    }

    fn lasting() -> Node<'static> {
        Node(&Tree)
    }

    fn many(_: &[&Self]) {}

    fn pair<'b>(&'b self) -> Pair<'b, 'a> {
        Pair(self.0, self.0)
    }
}

fn main() {}
