//! The C interface, name for name. The headers in `include/dlferry` are its documentation.
//!
//! Codes cross as integers, since an unknown value in a Rust `enum` is undefined behaviour. A struct that may grow
//! comes from `Default`, which zeroes it and sets its `struct_size`.
#![allow(non_camel_case_types, missing_docs)]

mod carried;
mod loading;

use crate::Result;
pub use loading::{library, ucx_library};
use std::ffi::{c_char, c_void};
use std::marker::{PhantomData, PhantomPinned};

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => { $(pub const $name: $type = $value;)* };
}

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);
    )*};
}

macro_rules! fixed_structs {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

macro_rules! growing_structs {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct $name { $(pub $field: $type),* }

        impl Default for $name {
            fn default() -> Self {
                let zeroed = Self { $($field: Default::default()),* };
                Self { struct_size: size_of::<Self>() as u32, ..zeroed }
            }
        }
    )*};
}

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)* }) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
            _file: libloading::Library,
        }

        impl $table {
            /// # Safety
            /// The file's symbols are the functions that the headers declare.
            unsafe fn resolve(file: loading::File) -> Result<Self> {
                // SAFETY: the tests compare each signature with the header's.
                unsafe { Ok(Self { $($name: file.function(stringify!($name))?,)* _file: file.handle }) }
            }
        }
    };
}

include!("declarations.rs");
