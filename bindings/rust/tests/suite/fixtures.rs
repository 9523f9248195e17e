use dlferry::{Context, DType, ErrorKind, Options, Result, Stream, Tensor, View};
use std::ffi::{CStr, c_char};
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, io::Write, ptr};

pub const EVERY_MEMORY: [&str; 4] = ["cpu", "cuda", "cuda_host", "cuda_managed"];

/// Tests that use the GPU take turns, since its gates, failures and counts are the whole process's.
pub fn gpu_turn() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    GPU.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn iota(count: i32) -> Vec<i32> {
    (0..count).collect()
}

/// 0, 1, 2, ... as int32.
pub fn counting(context: &Context, shape: &[usize]) -> Result<Tensor> {
    let values = iota(shape.iter().product::<usize>() as i32);
    dlferry::copy_to(View::new(&values, shape)?, context, &Options::new())
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "expected {kind:?} with {words:?}: {error:?}");
}

#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T>, words: &str) {
    assert_fails(result, ErrorKind::InvalidArgument, words);
}

/// Holds a stream up until it is dropped.
pub struct Gate(&'static AtomicU32);

impl Gate {
    pub fn hold(stream: Stream<'_>) -> Result<Self> {
        // The stream may look at the flag at any later time.
        let pinned = Box::leak(Box::new(Tensor::zeros(&Context::open("cuda_host")?, DType::U32, &[1])?));
        let (flag, equal) = (pinned.as_mut_slice::<u32>()?.as_mut_ptr(), 1);
        unsafe {
            cudarc::driver::sys::cuStreamWaitValue32_v2(stream.as_raw().cast(), flag as u64, 1, equal)
                .result()
                .unwrap();
            Ok(Self(AtomicU32::from_ptr(flag)))
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.store(1, Ordering::SeqCst);
    }
}

/// The switches of `tests/standin/control.h`.
pub mod standin {
    use super::*;

    unsafe fn function<F: Copy>(name: &str) -> F {
        unsafe { *cudarc::driver::sys::culib().get::<F>(name).unwrap() }
    }

    pub fn fail_next(name: &CStr, result: i32) {
        unsafe {
            function::<unsafe extern "C" fn(*const c_char, i64, i32, i32)>("standin_fail")(name.as_ptr(), 1, result, 0)
        }
    }

    pub fn fault_next_work(result: i32) {
        unsafe { function::<unsafe extern "C" fn(i32)>("standin_fault_next_work")(result) }
    }

    /// The SMs that each kernel that `run` launches may use.
    pub fn sms_of_kernels(run: impl FnOnce() -> Result<()>) -> Result<Vec<u32>> {
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        struct Launch([usize; 2], i32, u32, [u64; 3]);
        let mut launches = [Launch::default(); 16];
        unsafe { function::<unsafe extern "C" fn()>("standin_reset_counts")() };
        run()?;
        let count = unsafe {
            function::<unsafe extern "C" fn(*mut Launch, i64) -> i64>("standin_launches")(launches.as_mut_ptr(), 16)
        };
        Ok(launches[..count as usize].iter().map(|launch| launch.2).collect())
    }

    #[repr(C)]
    #[derive(Default)]
    pub struct Census {
        pub contexts: i64,
        _green_contexts: i64,
        pub streams: i64,
        pub events: i64,
        pub array_objects: i64,
        pub device_bytes: i64,
        _managed_and_pinned_bytes: [i64; 2],
        pub queued: i64,
        _blocked_and_made: [i64; 2],
        pub misuses: i64,
        _peaks_and_waits: [i64; 3],
    }

    pub fn census() -> Census {
        let mut census = Census::default();
        unsafe { function::<unsafe extern "C" fn(*mut Census)>("standin_take_census")(ptr::from_mut(&mut census)) };
        census
    }
}

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// An empty folder in the build tree.
pub fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Gives `source` to the C compiler, which finds dlferry's headers.
pub fn compile(source: &str, arguments: &[&str]) {
    let compiler = env::var("CC").unwrap_or("cc".into());
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg("-I").arg(repository("include")).args(arguments).args(["-x", "c", "-"]);
    let mut compiling = command.stdin(Stdio::piped()).spawn().unwrap();
    compiling.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiling.wait().unwrap().success(), "the C compiler's messages are above");
}
