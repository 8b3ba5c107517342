//! The embedded interpreter.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Once;

use libraries::copy_text;

type Object = *mut c_void;

#[link(name = "python3.11")]
unsafe extern "C" {
    fn Py_Initialize();
    fn PyOS_AfterFork_Child();
    fn PyImport_AddModule(name: *const c_char) -> Object;
    fn PyModule_GetDict(module: Object) -> Object;
    fn PyRun_String(source: *const c_char, start: c_int, globals: Object, locals: Object)
    -> Object;
    fn PyUnicode_AsUTF8(text: Object) -> *const c_char;
    fn PyErr_Print();
}

const DRIVER: &str = include_str!("driver.py");
const STATEMENTS: c_int = 257;
const EXPRESSION: c_int = 258;

/// The names of a module's tests.
pub fn tests_of(module: String) -> Vec<String> {
    evaluate(DRIVER, &format!("load({module:?})")).lines().map(str::to_owned).collect()
}

/// Runs one test. The verdict is "passed", or what happened instead.
pub fn run((module, test): (String, String)) -> String {
    evaluate(DRIVER, &format!("run({module:?}, {test:?})"))
}

static STARTED: Once = Once::new();

/// Runs the handlers of `os.register_at_fork`, which glibc's `fork` knows nothing of.
pub fn after_fork((): ()) {
    assert!(STARTED.is_completed());
    // SAFETY: the interpreter has started on this thread, the only one, which so holds its lock.
    unsafe { PyOS_AfterFork_Child() };
}

/// The first call starts the interpreter, and has it run `script`.
pub fn evaluate(script: &str, expression: &str) -> String {
    // SAFETY: only the main thread gets here, and starting the interpreter gives it Python's lock.
    // No result is ever freed.
    unsafe {
        STARTED.call_once(|| {
            Py_Initialize();
            execute(script, STATEMENTS);
        });
        copy_text(PyUnicode_AsUTF8(execute(expression, EXPRESSION)))
    }
}

/// # Safety
/// The interpreter has started, and this thread holds its lock.
unsafe fn execute(source: &str, start: c_int) -> Object {
    let source = CString::new(source).unwrap();
    // SAFETY: the caller holds the lock, and the texts are C strings.
    unsafe {
        let globals = PyModule_GetDict(PyImport_AddModule(c"__main__".as_ptr()));
        let result = PyRun_String(source.as_ptr(), start, globals, globals);
        if result.is_null() {
            PyErr_Print();
            panic!("Python raised an exception");
        }
        result
    }
}
