//! dlferry moves any DLPack tensor, with any strides and type, from any memory to any other.
//!
//! A [`Tensor`] owns its memory, and a [`View`] or [`ViewMut`] borrows some. [`copy`], [`copy_to`], [`copy_batch`],
//! [`copy_indexed`] and [`Tensor::move_to`] have finished on return. [`scope`] and [`start`] run transfers that need
//! not have. A [`Plan`] is a transfer that is checked once and run often. All take [`Options`].
//!
//! The crate opens the C library on first use: `DLFERRY_LIBRARY` if that is set, and else the copy that a released
//! crate carries into your program. One from a git URL carries none, and takes `libdlferry.so.0` from the loader's
//! search path.
//!
//! | Feature | What it adds |
//! |---|---|
//! | `ndarray` | Arrays and their views as sources and destinations, and tensors as arrays |
//! | `half` | `f16` and `bf16` as elements |
//! | `cudarc` | Its contexts, streams and slices |
//! | `candle`, `candle-cuda` | The module `candle`, for its tensors on the CPU, and on CUDA too |

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("dlferry needs a 64-bit Unix");

#[cfg(feature = "candle")]
#[path = "with_candle.rs"]
pub mod candle;
mod color;
mod context;
pub mod cuda;
mod device;
mod dtype;
mod error;
mod event;
mod footprint;
mod image;
mod layout;
mod options;
mod output;
mod plan;
mod plugin;
mod quantize;
mod raw_options;
mod scope;
mod slicing;
mod stream;
pub mod sys;
mod tensor;
mod transfer;
pub mod ucx;
mod view;
#[cfg(feature = "cudarc")]
mod with_cudarc;
#[cfg(feature = "ndarray")]
mod with_ndarray;

pub use color::{ChromaFilter, Color, ColorMatrix, ColorRange, Siting};
pub use context::Context;
pub use device::{Device, DeviceType};
pub use dtype::{AnyBits, DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use image::{compress, decompress, rgb_to_yuv, yuv_to_rgb};
pub use layout::Layout;
pub use options::Options;
pub use plan::Plan;
pub use plugin::Plugin;
pub use quantize::quantize;
pub use scope::{Scope, scope, scope_unchecked, start};
pub use stream::Stream;
pub use tensor::Tensor;
pub use transfer::{copy, copy_batch, copy_indexed, copy_to, copy_within, explain, fill};
pub use view::{View, ViewMut};

/// The version of the C library that is loaded: major, minor and patch.
pub fn version() -> Result<(u32, u32, u32)> {
    // SAFETY: it takes nothing.
    let version = unsafe { (sys::library()?.dlf_version)() };
    Ok((version >> 16, version >> 8 & 0xff, version & 0xff))
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
