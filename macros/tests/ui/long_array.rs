use sandgate::sandboxed;

#[sandboxed]
fn digests(_out: &mut Vec<[u8; 64]>) {}

fn main() {
    digests(&mut Vec::new());
}
