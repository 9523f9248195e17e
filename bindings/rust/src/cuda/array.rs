use super::Format;
use crate::error::{call, loaded};
use crate::transfer::Done;
use crate::{Context, Device, DeviceType, Options, Result, View, ViewMut, sys};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

/// What an [`Array`] is. Start from [`ArrayDesc::new`], and set the other fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArrayDesc {
    /// What a texel stores.
    pub format: Format,
    /// Width, height and depth in texels, with 0 for an axis that is absent. Layers and faces are depth.
    pub extent: [u64; 3],
    /// 0 is the format's own count, or 1.
    pub channels: u32,
    /// Mipmap levels; 0 for a plain array.
    pub levels: u32,
    /// `CUDA_ARRAY3D_*`. Those that the format needs are added.
    pub flags: u32,
}

impl ArrayDesc {
    /// `CUDA_ARRAY3D_LAYERED`.
    pub const LAYERED: u32 = 1;
    /// `CUDA_ARRAY3D_SURFACE_LDST`, which also makes transfers of a 2D array faster.
    pub const SURFACE: u32 = 2;
    /// `CUDA_ARRAY3D_CUBEMAP`.
    pub const CUBEMAP: u32 = 4;

    /// A plain array.
    pub fn new(format: Format, extent: [u64; 3]) -> Self {
        Self { format, extent, channels: 0, levels: 0, flags: 0 }
    }
}

/// A `CUfilter_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Filter {
    #[default]
    Point = 0,
    Linear = 1,
}

/// A `CUaddress_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum AddressMode {
    #[default]
    Wrap = 0,
    Clamp = 1,
    Mirror = 2,
    Border = 3,
}

/// How a texture reads its array. Start from the default, and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextureDesc {
    /// Within a level, and between levels.
    pub filter: Filter,
    /// For x, y and z.
    pub address_modes: [AddressMode; 3],
    /// `CU_TRSF_*`. Those that the array needs are added.
    pub flags: u32,
}

impl TextureDesc {
    /// `CU_TRSF_READ_AS_INTEGER`.
    pub const READ_AS_INTEGER: u32 = 1;
    /// `CU_TRSF_NORMALIZED_COORDINATES`.
    pub const NORMALIZED_COORDINATES: u32 = 2;
}

/// A CUDA array, or for `'a` a part of one. It keeps its memory whatever contexts are dropped.
///
/// Its tensors are `[depth, height, width, channels]`, without the axes that it lacks. They may have any strides, lie
/// in any memory and have any type that converts. A [`Scope`](crate::Scope) can run its transfers in the
/// background.
#[derive(Debug)]
pub struct Array<'a> {
    raw: *mut sys::dlf_cuda_array,
    parent: PhantomData<&'a mut ()>,
}

// SAFETY: any function of the library may be called from any thread.
unsafe impl Send for Array<'_> {}
// SAFETY: as above, and a shared array is only read.
unsafe impl Sync for Array<'_> {}

/// Only its type matters to a stream's check.
const ON_A_GPU: Device = Device { device_type: DeviceType::CUDA, index: 0 };

impl Array<'static> {
    /// Makes an array, whose texels have no particular values.
    pub fn new(context: &Context, desc: &ArrayDesc) -> Result<Self> {
        let ArrayDesc { extent: [width, height, depth], channels, levels, flags: cu_flags, .. } = *desc;
        let (format, mut raw) = (desc.format.number, ptr::null_mut());
        let desc =
            sys::dlf_cuda_array_desc { format, width, height, depth, channels, cu_flags, levels, ..Default::default() };
        // SAFETY: the context is alive, and the other pointers are to locals.
        unsafe { call!(dlf_cuda_array_create(context.as_raw(), &desc, &mut raw))? };
        Ok(Self { raw, parent: PhantomData })
    }
}

impl Array<'_> {
    /// Borrows a `CUarray` of `context`, never a mipmapped one.
    ///
    /// # Safety
    /// It outlives the result, and is used only by work on the streams that order the result's transfers.
    pub unsafe fn adopt(context: &Context, cu_array: *mut c_void) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe { call!(dlf_cuda_array_adopt(context.as_raw(), cu_array, &mut raw))? };
        Ok(Self { raw, parent: PhantomData })
    }

    /// One mipmap level or plane. Any other array is its own level 0 and plane 0.
    pub fn part(&mut self, level: u32, plane: u32) -> Result<Array<'_>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the array is alive, and the part alone borrows it.
        unsafe { call!(dlf_cuda_array_part(self.raw, level, plane, &mut raw))? };
        Ok(Array { raw, parent: PhantomData })
    }

    /// What the array is, with its channels and flags filled in.
    pub fn desc(&self) -> Result<ArrayDesc> {
        let sys::dlf_cuda_array_desc { format, width, height, depth, channels, cu_flags: flags, levels, .. } =
            self.described()?.0;
        Ok(ArrayDesc { format: Format::from_number(format)?, extent: [width, height, depth], channels, levels, flags })
    }

    /// The `CUarray`, or the `CUmipmappedArray` where there are levels.
    pub fn native(&self) -> Result<*mut c_void> {
        Ok(self.described()?.1)
    }

    fn described(&self) -> Result<(sys::dlf_cuda_array_desc, *mut c_void)> {
        let (mut desc, mut native) = (Default::default(), ptr::null_mut());
        // SAFETY: the array is alive, and the results go to locals.
        unsafe { call!(dlf_cuda_array_get_desc(self.raw, &mut desc, &mut native))? };
        Ok((desc, native))
    }

    /// Writes the box that `src` covers, whose corner is `origin`: x, y and z in texels. BC formats encode texels, a
    /// video format takes RGB with [`Options::color`], and a whole mipmapped array gets every level.
    pub fn write<'v>(&mut self, origin: [u64; 3], src: impl Into<View<'v>>, options: &Options<'_>) -> Result<()> {
        // SAFETY: without an event, it has finished on return.
        unsafe { self.queue_write(origin, &src.into(), options, ptr::null_mut()) }
    }

    /// Reads the box that `dst` covers, whose corner is `origin`: x, y and z in texels.
    pub fn read<'v>(&self, origin: [u64; 3], dst: impl Into<ViewMut<'v>>, options: &Options<'_>) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { self.queue_read(origin, &dst.into(), options, ptr::null_mut()) }
    }

    pub(crate) unsafe fn queue_write(
        &mut self,
        origin: [u64; 3],
        src: &View<'_>,
        options: &Options<'_>,
        done: Done,
    ) -> Result<()> {
        let options = options.for_call(ON_A_GPU, src.device(), [src])?;
        // SAFETY: see `Done`.
        unsafe { call!(dlf_cuda_array_write(self.raw, origin.as_ptr(), src.as_raw(), &*options, done)) }
    }

    pub(crate) unsafe fn queue_read(
        &self,
        origin: [u64; 3],
        dst: &ViewMut<'_>,
        options: &Options<'_>,
        done: Done,
    ) -> Result<()> {
        let options = options.for_call(dst.device(), ON_A_GPU, [&dst.0])?;
        // SAFETY: see `Done`.
        unsafe { call!(dlf_cuda_array_read(dst.as_raw(), self.raw, origin.as_ptr(), &*options, done)) }
    }

    /// A `CUtexObject` for the caller's kernels, which the array owns.
    pub fn texture(&self, desc: &TextureDesc) -> Result<u64> {
        let desc = sys::dlf_cuda_texture_desc {
            cu_flags: desc.flags,
            filter_mode: desc.filter as u32,
            address_modes: desc.address_modes.map(|mode| mode as u32),
            ..Default::default()
        };
        let mut texture = 0;
        // SAFETY: the array is alive, and the other pointers are to locals.
        unsafe { call!(dlf_cuda_array_get_texture(self.raw, &desc, &mut texture))? };
        Ok(texture)
    }

    /// A `CUsurfObject` for the caller's kernels, which the array owns. It needs [`ArrayDesc::SURFACE`].
    pub fn surface(&self) -> Result<u64> {
        let mut surface = 0;
        // SAFETY: the array is alive, and the result goes to a local.
        unsafe { call!(dlf_cuda_array_get_surface(self.raw, &mut surface))? };
        Ok(surface)
    }
}

impl Drop for Array<'_> {
    fn drop(&mut self) {
        // SAFETY: the array is ours.
        unsafe { (loaded().dlf_cuda_array_release)(self.raw) }
    }
}
