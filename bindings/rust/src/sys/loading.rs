use super::{Library, UcxLibrary, carried};
use crate::{Error, ErrorKind, Result};
use std::error::Error as _;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const SONAME: &str = "libdlferry.so.0";
const UCX_SONAME: &str = "libdlferry-ucx.so.0";
const SODIUM_SONAME: &str = "libdlferry-sodium.so";
/// The first version that has every function in `declarations.rs`, as `dlf_version` gives it.
const OLDEST: u32 = 2 << 8;

/// The library that the crate uses, opened on first use: `DLFERRY_LIBRARY` if that is set, else the copy that the
/// crate carries, else by its soname.
pub fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    // SAFETY: the user names the library, as with the loader's own variables.
    once(&LIBRARY, || unsafe { Library::open(chosen_path().map_or_else(|| default_path(SONAME), Ok)?) })
}

/// The optional library for [`ucx`](crate::ucx), opened on first use: beside `DLFERRY_LIBRARY` if that is set, else
/// the copy that the crate carries, else by its soname.
pub fn ucx_library() -> Result<&'static UcxLibrary> {
    const REMEDY: &str =
        "libdlferry-ucx needs UCX 1.16 or later on the loader's path, and a dlferry from source must be built with UCX";
    static LIBRARY: OnceLock<UcxLibrary> = OnceLock::new();
    once(&LIBRARY, || {
        // First, so that the loader gives it our copy of libdlferry.
        library()?;
        let path = match chosen_path() {
            Some(chosen) => chosen.with_file_name(UCX_SONAME),
            None => {
                // The loader cannot find this one by itself, but knows it by its soname once it is open.
                if let Some(sodium) = carried::path(SODIUM_SONAME)? {
                    // SAFETY: it is the crate's own file.
                    std::mem::forget(unsafe { File::open(&sodium, REMEDY)? });
                }
                default_path(UCX_SONAME)?
            }
        };
        // SAFETY: as in `library`.
        unsafe { UcxLibrary::resolve(File::open(&path, REMEDY)?) }
    })
}

/// A failure is not kept, so that a later call can find a library that has since been installed.
fn once<T>(cell: &'static OnceLock<T>, open: impl FnOnce() -> Result<T>) -> Result<&'static T> {
    match cell.get() {
        Some(opened) => Ok(opened),
        None => open().map(|opened| cell.get_or_init(|| opened)),
    }
}

fn chosen_path() -> Option<PathBuf> {
    std::env::var_os("DLFERRY_LIBRARY").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn default_path(soname: &str) -> Result<PathBuf> {
    Ok(carried::path(soname)?.unwrap_or_else(|| soname.into()))
}

impl Library {
    /// Opens a copy of the library for the caller's own calls. It is never unloaded, so what it made outlives this.
    ///
    /// # Safety
    /// Opening runs the file's code, and its `dlf_*` symbols must be dlferry's.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        const REMEDY: &str = "install dlferry 0.2 or a later 0.x, then put its folder on LD_LIBRARY_PATH, \
                              or set DLFERRY_LIBRARY to its libdlferry.so.0";
        // SAFETY: the caller's promise. The version is asked for first, since an old library lacks functions.
        unsafe {
            let file = File::open(path.as_ref(), REMEDY)?;
            let version = file.function::<unsafe extern "C" fn() -> u32>("dlf_version")?();
            if version < OLDEST || version >> 16 != OLDEST >> 16 {
                let [_, major, minor, patch] = version.to_be_bytes();
                return Err(unusable(&file.path, format_args!("it is version {major}.{minor}.{patch}"), REMEDY));
            }
            Self::resolve(file)
        }
    }
}

/// An open shared library, with what to tell the user if it will not do.
pub(super) struct File {
    pub(super) handle: libloading::Library,
    path: PathBuf,
    remedy: &'static str,
}

impl File {
    unsafe fn open(path: &Path, remedy: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        match unsafe { libloading::Library::new(path) } {
            Ok(handle) => Ok(Self { handle, path: path.into(), remedy }),
            // The loader's own words are in the source.
            Err(error) => Err(unusable(path, error.source().unwrap_or(&error), remedy)),
        }
    }

    pub(super) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller names the function's type.
        match unsafe { self.handle.get::<F>(name) } {
            Ok(function) => Ok(*function),
            Err(_) => Err(unusable(&self.path, format_args!("it lacks {name}"), self.remedy)),
        }
    }
}

fn unusable(path: &Path, reason: impl Display, remedy: &str) -> Error {
    let place = if path.parent() == Some(Path::new("")) { " from the loader's search path" } else { "" };
    Error::new(ErrorKind::Unavailable, format!("cannot use {}{place}: {reason}; {remedy}", path.display()))
}
