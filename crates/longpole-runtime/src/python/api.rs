//! The functions of CPython that we use. No layout of an object is assumed, so one build serves
//! every version from 3.9 on.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::sync::OnceLock;

use crate::dynamic::Dynamic;
use crate::sys;

pub type Object = *mut c_void;
type AuditHook = extern "C" fn(*const c_char, Object, usize) -> c_int;
type ProfileHook = extern "C" fn(Object, Object, c_int, Object) -> c_int;
type FastFunction = extern "C" fn(Object, *const Object, isize) -> Object;

/// `PyMethodDef`.
#[repr(C)]
pub struct Method {
    name: *const c_char,
    function: FastFunction,
    flags: c_int,
    doc: *const c_char,
}

macro_rules! functions {
    ($($field:ident: $($symbol:literal)|+ fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            pub none: usize,
        }

        impl Api {
            pub fn find(library: &Dynamic) -> Option<Self> {
                let address = |names: &[&CStr]| {
                    names.iter().find_map(|name| Some(library.definitions(name).first()?.address))
                };
                Some(Self {
                    // SAFETY: that is the function's type.
                    $($field: unsafe {
                        std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) $(-> $result)?>(address(&[$($symbol),+])?)
                    },)*
                    none: address(&[c"_Py_NoneStruct"])?,
                })
            }
        }
    };
}

functions! {
    add_audit_hook: c"PySys_AddAuditHook" fn(AuditHook, usize) -> c_int;
    is_initialized: c"Py_IsInitialized" fn() -> c_int;
    set_profile: c"PyEval_SetProfile" fn(ProfileHook, Object);
    current_frame: c"PyEval_GetFrame" fn() -> Object;
    code_of: c"PyFrame_GetCode" fn(Object) -> Object;
    line_of: c"PyFrame_GetLineNumber" fn(Object) -> c_int;
    request_extra: c"PyUnstable_Eval_RequestCodeExtraIndex" | c"_PyEval_RequestCodeExtraIndex" fn(usize) -> isize;
    get_extra: c"PyUnstable_Code_GetExtra" | c"_PyCode_GetExtra" fn(Object, isize, &mut usize) -> c_int;
    set_extra: c"PyUnstable_Code_SetExtra" | c"_PyCode_SetExtra" fn(Object, isize, usize) -> c_int;
    keep: c"Py_IncRef" fn(Object);
    release: c"Py_DecRef" fn(Object);
    get_attribute: c"PyObject_GetAttrString" fn(Object, *const c_char) -> Object;
    set_attribute: c"PyObject_SetAttrString" fn(Object, *const c_char, Object) -> c_int;
    of_sys: c"PySys_GetObject" fn(*const c_char) -> Object;
    new_dict: c"PyDict_New" fn() -> Object;
    get_item: c"PyDict_GetItemString" fn(Object, *const c_char) -> Object;
    set_item: c"PyDict_SetItemString" fn(Object, *const c_char, Object) -> c_int;
    encode: c"PyUnicode_AsEncodedString" fn(Object, *const c_char, *const c_char) -> Object;
    bytes_of: c"PyBytes_AsString" fn(Object) -> *const c_char;
    long_of: c"PyLong_AsLong" fn(Object) -> c_long;
    new_function: c"PyCFunction_NewEx" fn(*const Method, Object, Object) -> Object;
    run: c"PyRun_StringFlags" fn(*const c_char, c_int, Object, Object, usize) -> Object;
    clear_error: c"PyErr_Clear" fn();
}

pub static API: OnceLock<Api> = OnceLock::new();

impl Api {
    /// Hands a new reference to `read`, and releases it. If it is null, forgets the error.
    ///
    /// # Safety
    /// The GIL must be held, here and below, and objects must be alive.
    pub unsafe fn using<T>(
        &self,
        object: Object,
        read: impl FnOnce(Object) -> Option<T>,
    ) -> Option<T> {
        let result = (!object.is_null()).then(|| read(object));
        // SAFETY: passed on to the caller.
        unsafe { if object.is_null() { (self.clear_error)() } else { (self.release)(object) } };
        result?
    }

    pub unsafe fn text(&self, object: Object, attribute: &CStr) -> Option<Vec<u8>> {
        // SAFETY: passed on to the caller. The bytes are copied while they live.
        unsafe {
            self.using((self.get_attribute)(object, attribute.as_ptr()), |text| {
                let bytes = (self.encode)(text, c"utf-8".as_ptr(), c"surrogateescape".as_ptr());
                self.using(bytes, |bytes| Some(sys::c_bytes((self.bytes_of)(bytes)).to_vec()))
            })
        }
    }

    pub unsafe fn number(&self, object: Object, attribute: &CStr) -> Option<u32> {
        // SAFETY: passed on to the caller.
        unsafe {
            let number = (self.get_attribute)(object, attribute.as_ptr());
            self.using(number, |number| (self.long_of)(number).try_into().ok())
        }
    }

    /// A new reference to a built-in function.
    pub unsafe fn wrap(&self, function: FastFunction) -> Object {
        const FASTCALL: c_int = 0x80;
        let (name, doc) = (c"longpole".as_ptr(), std::ptr::null());
        let method = Box::leak(Box::new(Method { name, function, flags: FASTCALL, doc }));
        // SAFETY: passed on to the caller. The method lives for good.
        unsafe { (self.new_function)(method, std::ptr::null_mut(), std::ptr::null_mut()) }
    }
}
