use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use sandgate::FaultKind;
use tree_sitter::{Node, Parser, Tree};

use self::example::{ParserProxy, TreeProxy, named_nodes, parse};
use crate::kind_of;

#[expect(dead_code, reason = "the tests call `run` instead of `main`")]
#[path = "../../syntax_tree.rs"]
mod example;

const SETTINGS: &str = include_str!("../../settings.json");

type Outline = Vec<(String, Range<usize>)>;

/// The example has one guest, and a crash in one test would make another's proxies stale.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Parses in the host, with the grammar as it is published.
fn parse_outside(source: &str) -> Tree {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_json::LANGUAGE.into()).unwrap();
    parser.parse(source, None).unwrap()
}

fn outline_outside(source: &str) -> Outline {
    fn below(node: Node<'_>) -> Outline {
        let mut outline = vec![(node.kind().into(), node.byte_range())];
        outline.extend(node.named_children(&mut node.walk()).flat_map(below));
        outline
    }
    below(parse_outside(source).root_node())
}

fn outline(tree: &TreeProxy) -> Result<Outline> {
    named_nodes(tree)?.iter().map(|node| Ok((node.kind()?, node.byte_range()?))).collect()
}

#[test]
fn a_walk_finds_the_same_nodes_as_outside() -> Result<()> {
    let _turn = take_turn();
    let mut parser = ParserProxy::for_json()?;
    let deep = "[".repeat(20) + &"]".repeat(20);
    for source in [SETTINGS, "", r#"{"größe": [1, null,, "\n"#, &deep] {
        assert_eq!(outline(&parse(&mut parser, source, None)?)?, outline_outside(source));
    }
    Ok(())
}

#[test]
fn a_parse_after_an_edit_reuses_the_old_tree() -> Result<()> {
    let _turn = take_turn();
    // A node that is taken over from the old tree keeps its id.
    let last_id = |tree: &TreeProxy| named_nodes(tree)?.last().unwrap().id();
    let mut parser = ParserProxy::for_json()?;
    let mut old = parse(&mut parser, SETTINGS, None)?;
    let (start, new) = (SETTINGS.find("80").unwrap(), "{\n\"tls\": 443}");
    let edited = SETTINGS.replace("80", new);
    old.replace(SETTINGS, start..start + 2, new)?;

    let tree = parse(&mut parser, &edited, Some(&old))?;
    assert_eq!(outline(&tree)?, outline_outside(&edited));
    assert_eq!(last_id(&tree)?, last_id(&old)?);
    assert_ne!(last_id(&parse(&mut parser, &edited, None)?)?, last_id(&old)?);
    Ok(())
}

#[test]
fn a_crash_makes_the_family_stale_and_the_next_parse_works() -> Result<()> {
    let _turn = take_turn();
    let mut parser = ParserProxy::for_json()?;
    let tree = parse(&mut parser, SETTINGS, None)?;
    let root = tree.root_node()?;
    let mut cursor = root.walk()?;

    assert_eq!(kind_of(parser.parse("[1, [2, @]]", None)), FaultKind::Memory);
    assert_eq!(kind_of(cursor.goto_first_child()), FaultKind::StaleHandle);
    assert_eq!(kind_of(root.kind()), FaultKind::StaleHandle);
    assert_eq!(kind_of(tree.root_node()), FaultKind::StaleHandle);
    assert_eq!(kind_of(parser.parse("1", None)), FaultKind::StaleHandle);

    let mut parser = ParserProxy::for_json()?;
    assert_eq!(kind_of(parser.parse(SETTINGS, Some(&tree))), FaultKind::StaleHandle);
    assert_eq!(outline(&parse(&mut parser, SETTINGS, None)?)?, outline_outside(SETTINGS));
    Ok(())
}

#[test]
fn the_example_prints_what_tree_sitter_finds_outside() -> Result<()> {
    let _turn = take_turn();
    let mut output = Vec::new();
    example::run(SETTINGS, &mut output)?;
    let output = String::from_utf8(output)?;

    let nodes = outline_outside(SETTINGS).into_iter();
    let nodes = String::from_iter(nodes.map(|(kind, range)| format!("{kind} at {range:?}\n")));
    let edited = parse_outside(&SETTINGS.replace("80", "[80, 443]")).root_node().to_sexp();
    assert!(output.starts_with(&format!("{nodes}edited: {edited}\ncrash: ")), "{output}");
    assert!(output.contains("invalid write at 0xdead0"), "{output}");
    assert!(output.ends_with(&format!("\nafterwards: {edited}\n")), "{output}");
    Ok(())
}
