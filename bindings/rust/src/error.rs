use crate::sys;
use std::ffi::{CStr, CString, c_char};
use std::fmt;

/// What every call that can fail returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, whose text names the argument, its value and the way out.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    native_code: i32,
    message: Box<str>,
}

/// The kinds of failure that a program can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call is wrong.
    InvalidArgument,
    /// The call is well formed, but this build, driver or device cannot do it.
    Unsupported,
    /// No such library, device, driver or plugin is here, or no SMs are left.
    Unavailable,
    /// An allocation failed.
    OutOfMemory,
    /// The driver failed, and the context is still usable.
    Device,
    /// The context is unusable from now on.
    DeviceLost,
    /// The peer did not come in time. Nothing has happened, and the call may be made again.
    Timeout,
    /// The listener or connection has ended, for good. Without a native code, one side closed it.
    Disconnected,
    /// A fault in dlferry, or a code that this version of the crate does not know.
    Internal,
}

impl Error {
    /// Which kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The driver's own code, such as the `CUresult`.
    pub fn native_code(&self) -> Option<i32> {
        (self.native_code != 0).then_some(self.native_code)
    }

    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, native_code: 0, message: message.into() }
    }

    #[cfg(feature = "cudarc")]
    pub(crate) fn with_native_code(self, native_code: i32) -> Self {
        Self { native_code, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.message)
    }
}

impl std::error::Error for Error {}

/// An [`ErrorKind::InvalidArgument`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::InvalidArgument, format!($($message)*)) };
}
pub(crate) use invalid;

/// Calls a function of the library that can fail, and returns early if there is no library.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => { call!(library, $function($($argument),*)) };
    ($library:ident, $function:ident($($argument:expr),*)) => {
        $crate::error::check(($crate::sys::$library()?.$function)($($argument),*))
    };
}
pub(crate) use call;

/// The fields of `dlf_options` that the library's messages name. Each stands for the longer ones that start with it.
const OPTION_NAMES: [&str; 14] = [
    "dtype",
    "axes",
    "scale",
    "bias",
    "run_on",
    "stream",
    "source_stream",
    "dst_index",
    "src_index",
    "axis",
    "block",
    "tensor_scale",
    "pairs",
    "color",
];

/// The library, for code that holds something that it made.
pub(crate) fn loaded() -> &'static sys::Library {
    sys::library().expect("the library that made a handle stays open")
}

/// # Safety
/// `error` is null, or the caller's to release.
pub(crate) unsafe fn check(error: *mut sys::dlf_error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let library = loaded();
    // SAFETY: the error is read, then released once.
    unsafe {
        let kind = match (library.dlf_error_code)(error) {
            sys::DLF_ERROR_INVALID_ARGUMENT => ErrorKind::InvalidArgument,
            sys::DLF_ERROR_UNSUPPORTED => ErrorKind::Unsupported,
            sys::DLF_ERROR_UNAVAILABLE => ErrorKind::Unavailable,
            sys::DLF_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            sys::DLF_ERROR_DEVICE => ErrorKind::Device,
            sys::DLF_ERROR_DEVICE_LOST => ErrorKind::DeviceLost,
            sys::DLF_ERROR_TIMEOUT => ErrorKind::Timeout,
            sys::DLF_ERROR_DISCONNECTED => ErrorKind::Disconnected,
            _ => ErrorKind::Internal,
        };
        let message = from_c((library.dlf_error_message)(error)).unwrap_or_default();
        let respell = |text: String, name| text.replace(&format!("options.{name}"), &format!("Options::{name}"));
        let message = OPTION_NAMES.into_iter().fold(message, respell).into();
        let native_code = (library.dlf_error_native_code)(error);
        (library.dlf_error_release)(error);
        Err(Error { kind, native_code, message })
    }
}

pub(crate) fn to_c(what: &str, text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|error| invalid!("the {what} has a NUL at byte {}", error.nul_position()))
}

/// # Safety
/// `text` is null, or ends in a NUL.
pub(crate) unsafe fn from_c(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
