package dlferry

// A Color says how the samples of a video frame stand for colours.
type Color struct {
	Matrix Matrix // it has no default, since a guess would give wrong colours in silence
	Range  Range
	Chroma Chroma
	Siting Siting
	// The bits of a sample in uint16 planes that keep them low, as yuv420p10 does. With 0 they are the high bits, as in
	// P010 and P016, or those of a video array's format.
	Bits int
}

// A Matrix is the standard that relates luma and chroma to RGB.
type Matrix uint32

const (
	BT601  Matrix = 1
	BT709  Matrix = 2
	BT2020 Matrix = 3 // with non-constant luminance
)

// A Range says which codes stand for black and white.
type Range uint32

const (
	LimitedRange Range = 0 // in 8 bits, luma is 16 to 235 and chroma 16 to 240
	FullRange    Range = 1
)

// A Chroma is the filter for chroma planes that are smaller than the luma plane.
type Chroma uint32

const (
	Bilinear Chroma = 0
	Nearest  Chroma = 1
)

// A Siting says where a chroma sample lies among the luma samples that share it.
type Siting uint32

const (
	SitingLeft    Siting = 0 // in the left column, half-way down, as in H.264 and HEVC
	SitingCenter  Siting = 1 // as in JPEG
	SitingTopLeft Siting = 2 // as in BT.2020
)

func (c *call) color(color *Color) uintptr {
	if color == nil {
		return 0
	}
	return store(c, dlfColor{
		structSize: sizeOf[dlfColor](), matrix: color.Matrix, Range: color.Range, chroma: color.Chroma,
		siting: color.Siting, bits: narrow[uint32](c, "Color.Bits", color.Bits),
	})
}
