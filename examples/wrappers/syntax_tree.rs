//! tree-sitter in a sandbox: parses JSON, walks it, edits it, and survives a crash in the grammar.
//!
//! ```text
//! cargo run -p sandgate-wrappers --example syntax_tree examples/wrappers/settings.json
//! ```

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "the crate documents its own methods")]

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use sandgate::{Sandbox, sandboxed};
use tree_sitter::{InputEdit, Node, Parser, Point, Tree, TreeCursor};

static SYNTAX: Sandbox = Sandbox::named("syntax").timeout(Duration::from_secs(60));

#[sandboxed(in = SYNTAX, proxies(Tree))]
impl Parser {
    pub fn parse(&mut self, text: impl AsRef<[u8]>, old: Option<&Tree>) -> Result<Option<Tree>>;

    /// A grammar is code, so the guest picks it. This one crashes at a stray `@`.
    pub fn for_json() -> Result<Self> {
        let mut parser = Parser::new();
        parser.set_language(&crashing_grammar::LANGUAGE.into())?;
        Ok(parser)
    }
}

#[sandboxed(in = SYNTAX, proxies(Node))]
impl Tree {
    pub fn root_node(&self) -> Result<Node<'_>>;

    /// Tells the tree that the bytes `old` of its `source` have become `new`.
    pub fn replace(&mut self, source: &str, old: Range<usize>, new: &str) -> Result<()> {
        let before = |end| source.get(..end).context("the range is not in the source");
        let start_position = advance(Point::default(), before(old.start)?);
        self.edit(&InputEdit {
            start_byte: old.start,
            old_end_byte: old.end,
            new_end_byte: old.start + new.len(),
            start_position,
            old_end_position: advance(Point::default(), before(old.end)?),
            new_end_position: advance(start_position, new),
        });
        Ok(())
    }
}

#[sandboxed(in = SYNTAX, proxies(TreeCursor))]
impl<'tree> Node<'tree> {
    pub fn id(&self) -> Result<usize>;
    pub fn kind(&self) -> Result<String>;
    pub fn is_named(&self) -> Result<bool>;
    pub fn byte_range(&self) -> Result<Range<usize>>;
    pub fn to_sexp(&self) -> Result<String>;
    pub fn walk(&self) -> Result<TreeCursor<'tree>>;
}

#[sandboxed(in = SYNTAX, proxies(Node))]
impl<'tree> TreeCursor<'tree> {
    pub fn node(&self) -> Result<Node<'tree>>;
    pub fn goto_first_child(&mut self) -> Result<bool>;
    pub fn goto_next_sibling(&mut self) -> Result<bool>;
    pub fn goto_parent(&mut self) -> Result<bool>;
}

/// Where `text` ends if it starts at `start`.
fn advance(start: Point, text: &str) -> Point {
    match text.rfind('\n') {
        Some(last) => Point::new(start.row + text.matches('\n').count(), text.len() - last - 1),
        None => Point::new(start.row, start.column + text.len()),
    }
}

/// The tree's named nodes, in the order of the source. They borrow the tree, and outlive the cursor.
pub(crate) fn named_nodes(tree: &TreeProxy) -> Result<Vec<NodeProxy<'_>>> {
    let mut cursor = tree.root_node()?.walk()?;
    let mut nodes = Vec::new();
    loop {
        let node = cursor.node()?;
        if node.is_named()? {
            nodes.push(node);
        }
        if cursor.goto_first_child()? {
            continue;
        }
        while !cursor.goto_next_sibling()? {
            if !cursor.goto_parent()? {
                return Ok(nodes);
            }
        }
    }
}

pub(crate) fn parse(
    parser: &mut ParserProxy,
    source: &str,
    old: Option<&TreeProxy>,
) -> Result<TreeProxy> {
    parser.parse(source, old)?.context("the parser has no grammar")
}

pub(crate) fn run(source: &str, out: &mut impl Write) -> Result<()> {
    let mut parser = ParserProxy::for_json()?;
    let mut tree = parse(&mut parser, source, None)?;
    let mut number = None;
    for node in named_nodes(&tree)? {
        let (kind, range) = (node.kind()?, node.byte_range()?);
        writeln!(out, "{kind} at {range:?}")?;
        if kind == "number" {
            number.get_or_insert(range);
        }
    }

    // The range is the guest's word, so it is checked like any input.
    let number = number.context("the file has no number to replace")?;
    let (before, after) =
        source.get(..number.start).zip(source.get(number.end..)).context("a bad range")?;
    let list = "[80, 443]";
    let edited = format!("{before}{list}{after}");
    tree.replace(source, number, list)?;
    let tree = parse(&mut parser, &edited, Some(&tree))?;
    writeln!(out, "edited: {}", tree.root_node()?.to_sexp()?)?;

    let crash = parse(&mut parser, &format!("{before}@{after}"), None);
    writeln!(out, "crash: {}", crash.err().context("the grammar has not crashed")?)?;

    // The parser and its trees have gone with their guest.
    let tree = parse(&mut ParserProxy::for_json()?, &edited, None)?;
    writeln!(out, "afterwards: {}", tree.root_node()?.to_sexp()?)?;
    Ok(())
}

fn main() -> Result<()> {
    let path = env::args_os().nth(1).context("usage: syntax_tree FILE.json")?;
    let source =
        fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    run(&source, &mut io::stdout())
}
