use sandgate::sandboxed;

type Both<'a> = (&'a str, &'a str);
type Half<'a> = (&'a str, &'static str);

#[sandboxed]
impl Both<'_> {
    fn clone(&self) -> Self;
}

#[sandboxed]
impl Half<'_> {
    fn clone(&self) -> Self;
}

// The guest would take a borrow for `'static`.
fn relabel<'a>(both: &mut BothProxy<'a>, half: HalfProxy<'a>) {
    both.0 = half.0;
}

fn main() {}
