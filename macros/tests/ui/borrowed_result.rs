use sandgate::sandboxed;

#[sandboxed]
fn first(text: &str) -> Option<&str> {
    text.get(..1)
}

type ParseResult<T> = Result<T, String>;

#[sandboxed]
fn by_alias(text: &str) -> ParseResult<&str> {
    Ok(text)
}

#[sandboxed]
fn in_a_set(text: &str) -> std::collections::BTreeSet<&str> {
    text.split(' ').collect()
}

fn main() {
    first("a");
}
