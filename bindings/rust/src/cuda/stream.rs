use crate::error::{call, loaded};
use crate::stream::Origin;
use crate::{Context, Result, Stream, sys};
use std::ptr;

/// A non-blocking stream of any CUDA context or partition, which it keeps alive. Transfers on two of them can overlap.
/// A reference to it is a [`Stream`]. Work that is queued when it is dropped still runs.
#[derive(Debug)]
pub struct OwnedStream(*mut sys::dlf_cuda_stream);

// SAFETY: any function of the library may be called from any thread.
unsafe impl Send for OwnedStream {}
// SAFETY: as above.
unsafe impl Sync for OwnedStream {}

impl OwnedStream {
    /// Makes a stream in `context`.
    pub fn new(context: &Context) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive, and the result is ours.
        unsafe { call!(dlf_cuda_stream_create(context.as_raw(), &mut raw))? };
        Ok(Self(raw))
    }

    /// Borrows the stream, whose [`Stream::as_raw`] is the `CUstream`.
    pub fn as_stream(&self) -> Stream<'_> {
        // SAFETY: the stream is alive.
        Stream::new(unsafe { (loaded().dlf_cuda_stream_get_native)(self.0) }, Origin::Cuda)
    }

    /// Waits for the work that is queued on it.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(dlf_cuda_stream_wait(self.0)) }
    }
}

impl<'a> From<&'a OwnedStream> for Stream<'a> {
    fn from(stream: &'a OwnedStream) -> Self {
        stream.as_stream()
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        unsafe { (loaded().dlf_cuda_stream_release)(self.0) }
    }
}
