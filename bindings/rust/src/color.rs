use crate::sys;

/// How the samples of a video frame stand for colours, for [`Options::color`](crate::Options::color).
///
/// ```
/// # use dlferry::{Color, ColorMatrix, ColorRange, Siting};
/// let jpeg = Color { range: ColorRange::Full, siting: Siting::Center, ..Color::new(ColorMatrix::Bt601) };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Color {
    /// It has no default, since a guess would give wrong colours in silence.
    pub matrix: ColorMatrix,
    /// Which codes stand for black and white.
    pub range: ColorRange,
    /// The filter for chroma planes that are smaller than the luma plane.
    pub chroma: ChromaFilter,
    /// Where a chroma sample lies among the luma samples that share it.
    pub siting: Siting,
    /// The bits of a sample in `u16` planes that keep them low, as yuv420p10 does. With 0 they are the high bits, as in
    /// P010 and P016, or those of a video array's format.
    pub bits: u32,
}

/// The standard that relates luma and chroma to RGB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[non_exhaustive]
pub enum ColorMatrix {
    /// Standard-definition video, and JPEG.
    Bt601 = sys::DLF_COLOR_BT601,
    /// High-definition video.
    Bt709 = sys::DLF_COLOR_BT709,
    /// With non-constant luminance.
    Bt2020 = sys::DLF_COLOR_BT2020,
}

/// See [`Color::range`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum ColorRange {
    /// In 8 bits, luma is 16 to 235 and chroma 16 to 240.
    Limited = sys::DLF_RANGE_LIMITED,
    /// Every code is used.
    Full = sys::DLF_RANGE_FULL,
}

/// See [`Color::chroma`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[non_exhaustive]
pub enum ChromaFilter {
    /// Interpolates between the samples around a pixel.
    Bilinear = sys::DLF_CHROMA_BILINEAR,
    /// Takes the sample that a pixel shares.
    Nearest = sys::DLF_CHROMA_NEAREST,
}

/// See [`Color::siting`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[non_exhaustive]
pub enum Siting {
    /// In the left column, half-way down, as in H.264 and HEVC.
    Left = sys::DLF_SITING_LEFT,
    /// As in JPEG.
    Center = sys::DLF_SITING_CENTER,
    /// As in BT.2020.
    TopLeft = sys::DLF_SITING_TOP_LEFT,
}

impl Color {
    /// Limited range, with bilinear chroma that is sited left, as in most video.
    pub const fn new(matrix: ColorMatrix) -> Self {
        Self { matrix, range: ColorRange::Limited, chroma: ChromaFilter::Bilinear, siting: Siting::Left, bits: 0 }
    }
}

impl From<ColorMatrix> for Color {
    fn from(matrix: ColorMatrix) -> Self {
        Self::new(matrix)
    }
}

impl From<Color> for sys::dlf_color {
    fn from(Color { matrix, range, chroma, siting, bits }: Color) -> Self {
        let (matrix, range, chroma, siting) = (matrix as u32, range as u32, chroma as u32, siting as u32);
        Self { matrix, range, chroma, siting, bits, ..Default::default() }
    }
}
