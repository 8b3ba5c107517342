//! The embedded interpreter, with `driver.py` loaded.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Once;

use libraries::copy_text;

type Object = *mut c_void;

#[link(name = "python3.11")]
unsafe extern "C" {
    fn Py_Initialize();
    fn PyImport_AddModule(name: *const c_char) -> Object;
    fn PyModule_GetDict(module: Object) -> Object;
    fn PyRun_String(source: *const c_char, start: c_int, globals: Object, locals: Object)
    -> Object;
    fn PyUnicode_AsUTF8(text: Object) -> *const c_char;
    fn PyErr_Print();
}

const STATEMENTS: c_int = 257;
const EXPRESSION: c_int = 258;

/// The names of a module's tests.
pub fn tests_of(module: String) -> Vec<String> {
    evaluate(&format!("load({module:?})")).lines().map(str::to_owned).collect()
}

/// Runs one test. The verdict is "passed", or what happened instead.
pub fn run((module, test): (String, String)) -> String {
    evaluate(&format!("run({module:?}, {test:?})"))
}

fn evaluate(expression: &str) -> String {
    static STARTED: Once = Once::new();
    // SAFETY: only the main thread gets here, and starting the interpreter gives it Python's lock.
    // No result is ever freed.
    unsafe {
        STARTED.call_once(|| {
            Py_Initialize();
            execute(include_str!("driver.py"), STATEMENTS);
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
