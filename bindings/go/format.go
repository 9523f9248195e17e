package dlferry

// A Format is a CUarray_format. Nothing about one needs a device.
type Format uint32

// FormatInfo describes a [Format].
type FormatInfo struct {
	Name       string // as in cuda.h, without CU_AD_FORMAT_: "UNORM_INT8X4"
	DType      DType  // of one stored value
	Values     int    // stored in a texel or block; 0 where that is the array's count of channels, or each plane's
	Channels   int    // 0 where the array chooses 1, 2 or 4
	BlockEdge  int    // in texels: 4 for BC1 to BC7, and else 1
	Planes     int
	Normalized bool   // each stored value is a UNORM or SNORM code, so that float tensors are scaled
	Flags      uint32 // the CUDA_ARRAY3D_* flags that it needs
}

var (
	dlfCudaFormatAt      = core.declare("dlf_cuda_format_at")
	dlfCudaFormatGetInfo = core.declare("dlf_cuda_format_get_info")
	dlfCudaFormatFor     = core.declare("dlf_cuda_format_for")
)

// Formats lists all that the library knows.
func Formats() ([]Format, error) {
	if err := core.open(); err != nil {
		return nil, err
	}
	var formats []Format
	for {
		format := Format(dlfCudaFormatAt.invoke(uintptr(len(formats))))
		if format == 0 {
			return formats, nil
		}
		formats = append(formats, format)
	}
}

// ParseFormat takes the names of cuda.h, without CU_AD_FORMAT_: "BC7_UNORM".
func ParseFormat(name string) (Format, error) {
	formats, err := Formats()
	if err != nil {
		return 0, err
	}
	for _, format := range formats {
		if info, err := format.Info(); err != nil || info.Name == name {
			return format, err
		}
	}
	return 0, failure(ErrInvalidArgument, "%q is no array format; names are those of cuda.h, as in UNORM_INT8X4", name)
}

// FormatFor returns the plain format that stores dtype, or its UNORM or SNORM one. channels is 1 to 4, or 0 for the
// type's lanes. Three channels need an array of four.
func FormatFor(dtype DType, channels int, normalized bool) (format Format, err error) {
	c := begin()
	defer c.end()
	var flag uintptr
	if normalized {
		flag = 1
	}
	err = c.do(dlfCudaFormatFor, pin(c, &dtype), uintptr(narrow[uint32](c, "channels", channels)), flag, pin(c, &format))
	return format, err
}

// Info describes the format.
func (f Format) Info() (FormatInfo, error) {
	c := begin()
	defer c.end()
	info := dlfCudaFormatInfo{structSize: sizeOf[dlfCudaFormatInfo]()}
	if err := c.do(dlfCudaFormatGetInfo, uintptr(f), pin(c, &info)); err != nil {
		return FormatInfo{}, err
	}
	return FormatInfo{
		Name: goString(info.name), DType: info.dtype, Values: int(info.values), Channels: int(info.channels),
		BlockEdge: int(info.blockEdge), Planes: int(info.planes), Normalized: info.normalized != 0, Flags: info.cuFlags,
	}, nil
}
