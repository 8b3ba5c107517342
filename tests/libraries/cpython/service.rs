//! A fresh interpreter for each request, from a snapshot that was taken after its imports.

use libraries::*;

use crate::interpreter;

fn evaluate(expression: String) -> String {
    interpreter::evaluate(include_str!("service.py"), &expression)
}

fn serve(number: u32) -> String {
    evaluate(format!("serve({number})"))
}

pub fn check() {
    let service = Service {
        sandbox: || sandbox("CPython, afresh"),
        start: |()| drop(serve(1000)),
        after_fork: Some(interpreter::after_fork),
        serve,
    };
    let sandbox = service.check();
    let ask = |expression: &str| inside(sandbox, evaluate, format!("str({expression})"));
    assert_eq!(ask("served"), "1", "a guest has seen another's request");
    assert_ne!(ask("random.random()"), ask("random.random()"));
    sandbox.shutdown();
}
