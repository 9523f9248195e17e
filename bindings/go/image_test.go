package dlferry

import (
	"context"
	"image"
	"image/color"
	"slices"
	"testing"
)

func TestRedGoesToThePlanesOfNV12AndBack(t *testing.T) {
	frame := slice(make([]uint8, 6), 3, 2)
	y, chroma := must(frame.Slice(0, 0, 2, 1)), must(frame.Slice(0, 2, 3, 1))
	u, v := must(chroma.Slice(1, 0, 2, 2)), must(chroma.Slice(1, 1, 2, 2))
	red := slice(slices.Repeat([]uint8{255, 0, 0}, 4), 2, 2, 3)
	ok(RGBToYUV(y, u, v, red, &Options{Color: &Color{Matrix: BT709}}))
	holds(t, frame, 63, 63, 63, 63, 102, 240)

	jpeg := &Color{Matrix: BT601, Range: FullRange, Siting: SitingCenter}
	closing(t, must(RGBToYUVAsync(y, u, v, red, &Options{Color: jpeg, Background: true})))
	holds(t, frame, 76, 76, 76, 76, 85, 255)
	planar := closing(t, must(open(t, "cuda").Alloc(Uint8, 3, 2, 2)))
	closing(t, must(YUVToRGBAsync(planar, y, u, v, &Options{Color: jpeg, Axes: []int{2, 0, 1}, Background: true})))
	holds(t, planar, 254, 254, 254, 254, 0, 0, 0, 0, 0, 0, 0, 0)
	fails(t, YUVToRGB(red, y, u, v, nil), ErrInvalidArgument, "Options.Color")
	fails(t, YUVToRGB(red, y, u, v, &Options{Color: &Color{}}), ErrInvalidArgument, "no matrix")
}

func TestAYCbCrImageGivesTheColoursOfPackageImage(t *testing.T) {
	for ratio := range chromaSpans {
		whole := image.NewYCbCr(image.Rect(0, 0, 16, 8), ratio)
		for p, plane := range [][]uint8{whole.Y, whole.Cb, whole.Cr} {
			for i := range plane {
				plane[i] = uint8(i*37 + p*91)
			}
		}
		part, pixels := whole.SubImage(image.Rect(4, 2, 15, 7)).(*image.YCbCr), make([]uint8, 5*11*3)
		ok(YCbCrToRGB(slice(pixels, 5, 11, 3), part, nil))
		for i, got := range pixels {
			pixel := part.YCbCrAt(4+i/3%11, 2+i/33)
			r, g, b := color.YCbCrToRGB(pixel.Y, pixel.Cb, pixel.Cr)
			if want := int([]uint8{r, g, b}[i%3]); max(int(got)-want, want-int(got)) > 1 {
				t.Fatalf("with %v, value %d is %d, want %d", ratio, i, got, want)
			}
		}
	}
	whole, dst := image.NewYCbCr(image.Rect(0, 0, 4, 4), image.YCbCrSubsampleRatio420), slice(make([]uint8, 48), 4, 4, 3)
	odd := whole.SubImage(image.Rect(1, 0, 4, 4)).(*image.YCbCr)
	fails(t, YCbCrToRGB(dst, odd, nil), ErrInvalidArgument, "multiple of (2,2)")
	whole.Cr = whole.Cr[:3]
	fails(t, YCbCrToRGB(dst, whole, nil), ErrInvalidArgument, "plane Cr")
	fails(t, YCbCrToRGB(dst, nil, nil), ErrInvalidArgument, "nil")
}

func TestTexelsAreCompressedAndDecompressed(t *testing.T) {
	texels, bc4 := slices.Repeat([]uint8{10, 200, 10, 10, 10, 10}, 4), must(ParseFormat("BC4_UNORM"))
	blocks, back := slice(make([]uint8, 16), 1, 2, 8), slice(make([]uint8, 24), 4, 6, 1)
	ok(Compress(blocks, slice(texels, 4, 6, 1), bc4, nil))
	ok(Decompress(back, blocks, bc4, nil))
	holds(t, back, texels...)

	texels[0] = 200
	background := &Options{Background: true}
	ok(closing(t, must(CompressAsync(blocks, slice(texels, 4, 6, 1), bc4, background))).Wait(context.Background()))
	closing(t, must(DecompressAsync(back, blocks, bc4, background)))
	holds(t, back, texels...)
	fails(t, errorOf(ParseFormat("BC8")), ErrInvalidArgument, "no array format")
}

func TestAWholeArrayTakesRGBAsVideoAndAnImageAsEveryLevel(t *testing.T) {
	gpu, pixels := open(t, "cuda"), slice(slices.Repeat([]uint8{128}, 12), 2, 2, 3)
	frame := closing(t, must(gpu.NewArray(ArrayDesc{Format: must(ParseFormat("NV12")), Width: 2, Height: 2})))
	ok(frame.Write(pixels, Origin{}, &Options{Color: &Color{Matrix: BT709}}))
	ok(frame.Read(pixels, Origin{}, &Options{Color: &Color{Matrix: BT709, Range: FullRange}}))
	holds(t, pixels, slices.Repeat([]uint8{126}, 12)...)

	desc := ArrayDesc{Format: must(ParseFormat("FLOAT")), Width: 2, Height: 2, Levels: 2}
	mipmapped := closing(t, must(gpu.NewArray(desc)))
	ok(mipmapped.Write(slice([]float32{1, 2, 3, 6}, 2, 2), Origin{}, nil))
	mean := slice([]float32{0}, 1, 1)
	ok(closing(t, must(mipmapped.Part(1, 0))).Read(mean, Origin{}, nil))
	holds(t, mean, 3)
}
