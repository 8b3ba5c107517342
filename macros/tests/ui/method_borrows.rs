use sandgate::sandboxed;

struct Name(String);

#[sandboxed]
impl Name {
    fn new() -> Self {
        Name(String::new())
    }

    fn get(&mut self) -> &mut str {
        &mut self.0
    }
}

fn main() {
    NameProxy::new().get();
}
