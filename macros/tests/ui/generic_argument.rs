use sandgate::sandboxed;

#[sandboxed]
fn closure<F: FnMut(u8)>(_visit: Option<F>) {}

#[sandboxed]
fn iterator<I>(_numbers: I)
where
    I: IntoIterator<Item = u8>,
{
}

#[sandboxed]
fn unknown(_value: &impl std::fmt::Display) {}

#[sandboxed]
fn kept(_name: impl AsRef<str> + 'static) {}

#[sandboxed]
fn returned<P: AsRef<str>>(name: P) -> P {
    name
}

#[sandboxed]
fn named<P: AsRef<str>>(_name: P) -> usize {
    size_of::<P>()
}

fn main() {}
