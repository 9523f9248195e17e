package dlferry

import "image"

var (
	dlfYuvToRgb = core.declare("dlf_yuv_to_rgb")
	dlfRgbToYuv = core.declare("dlf_rgb_to_yuv")
)

// YUVToRGB converts the planes of a frame by the options' Color, and has finished on return. The planes are uint8 or
// uint16: y is [height, width], and u and v have that size, or half or a quarter of it along either axis, rounded up.
// RGB is [height, width, 3 or 4] and runs from 0 to 255. Axes, Scale and Bias apply as in a copy from such a tensor.
// All four may have one more axis in front, for a batch of frames.
func YUVToRGB(dst, y, u, v *Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.yuvToRGB(dst, y, u, v, options, 0)
}

// YUVToRGBAsync is to [YUVToRGB] as [CopyAsync] is to [Copy].
func YUVToRGBAsync(dst, y, u, v *Tensor, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.yuvToRGB(dst, y, u, v, options, done) })
}

func (c *call) yuvToRGB(dst, y, u, v *Tensor, options *Options, done uintptr) error {
	return c.do(dlfYuvToRgb, c.destination("dst", dst), c.tensor("y", y), c.tensor("u", u), c.tensor("v", v),
		c.transferOptions(options), done)
}

// RGBToYUV is the reverse of [YUVToRGB].
func RGBToYUV(y, u, v, src *Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.rgbToYUV(y, u, v, src, options, 0)
}

// RGBToYUVAsync is to [RGBToYUV] as [CopyAsync] is to [Copy].
func RGBToYUVAsync(y, u, v, src *Tensor, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.rgbToYUV(y, u, v, src, options, done) })
}

func (c *call) rgbToYUV(y, u, v, src *Tensor, options *Options, done uintptr) error {
	return c.do(dlfRgbToYuv, c.destination("y", y), c.destination("u", u), c.destination("v", v), c.tensor("src", src),
		c.transferOptions(options), done)
}

// YCbCrToRGB is [YUVToRGB] from an image's own planes. Unless the options have a Color, it takes the one that package
// image defines: JPEG's, with nearest chroma.
func YCbCrToRGB(dst *Tensor, src *image.YCbCr, options *Options) error {
	y, u, v, err := FromYCbCr(src)
	if err != nil {
		return err
	}
	var o Options
	if options != nil {
		o = *options
	}
	if o.Color == nil {
		o.Color = &Color{Matrix: BT601, Range: FullRange, Chroma: Nearest, Siting: SitingCenter}
	}
	return YUVToRGB(dst, y, u, v, &o)
}

// chromaSpans gives the pixels that share a chroma sample, across and down.
var chromaSpans = map[image.YCbCrSubsampleRatio]image.Point{
	image.YCbCrSubsampleRatio444: {X: 1, Y: 1}, image.YCbCrSubsampleRatio422: {X: 2, Y: 1},
	image.YCbCrSubsampleRatio420: {X: 2, Y: 2}, image.YCbCrSubsampleRatio440: {X: 1, Y: 2},
	image.YCbCrSubsampleRatio411: {X: 4, Y: 1}, image.YCbCrSubsampleRatio410: {X: 4, Y: 2},
}

// FromYCbCr makes tensors of an image's own planes, which need not be closed. The image must start where a chroma
// sample does, which a sub-image at an odd position may not.
func FromYCbCr(frame *image.YCbCr) (y, u, v *Tensor, err error) {
	if frame == nil {
		return nil, nil, nil, failure(ErrInvalidArgument, "the image is nil")
	}
	span, known := chromaSpans[frame.SubsampleRatio]
	if !known {
		return nil, nil, nil, failure(ErrInvalidArgument, "the image has the unknown SubsampleRatio %d", frame.SubsampleRatio)
	}
	// Package image divides coordinates toward zero, so below zero its samples are shared differently.
	onGrid := func(position, span int) bool { return span == 1 || position >= 0 && position%span == 0 }
	if corner := frame.Rect.Min; !onGrid(corner.X, span.X) || !onGrid(corner.Y, span.Y) {
		return nil, nil, nil, failure(ErrInvalidArgument,
			"the image starts at %v, but with %v that must be a multiple of %v, and not negative", corner,
			frame.SubsampleRatio, span)
	}
	plane := func(name string, samples []uint8, stride int, span image.Point) *Tensor {
		shape := []int{(frame.Rect.Dy() + span.Y - 1) / span.Y, (frame.Rect.Dx() + span.X - 1) / span.X}
		view, cause := sliceTensor(samples, []int{len(samples)}).View(Layout{Shape: shape, Strides: []int{stride, 1}})
		if cause != nil && err == nil {
			err = failure(cause.(*Error).Code, "in the image's plane %s, %s", name, cause.(*Error).Message)
		}
		return view
	}
	y = plane("Y", frame.Y, frame.YStride, image.Pt(1, 1))
	u, v = plane("Cb", frame.Cb, frame.CStride, span), plane("Cr", frame.Cr, frame.CStride, span)
	if err != nil {
		return nil, nil, nil, err
	}
	return y, u, v, nil
}
