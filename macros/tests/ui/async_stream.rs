use sandgate::sandboxed;

#[sandboxed]
async fn length(input: &mut dyn std::io::Read) -> u64 {
    std::io::copy(input, &mut std::io::sink()).unwrap()
}

fn main() {}
