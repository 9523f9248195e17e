package dlferry

var (
	dlfCompress   = core.declare("dlf_compress")
	dlfDecompress = core.declare("dlf_decompress")
)

// Compress encodes texels in one of the formats BC1 to BC7, and has finished on return. It needs no GPU. Texels are
// [height, width, channels], and blocks is uint8 [height/4, width/4, 8 or 16], rounded up. Both may have one more axis
// in front.
func Compress(blocks, texels *Tensor, format Format, options *Options) error {
	c := begin()
	defer c.end()
	return c.compress(blocks, texels, format, options, 0)
}

// CompressAsync is to [Compress] as [CopyAsync] is to [Copy].
func CompressAsync(blocks, texels *Tensor, format Format, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.compress(blocks, texels, format, options, done) })
}

func (c *call) compress(blocks, texels *Tensor, format Format, options *Options, done uintptr) error {
	return c.do(dlfCompress, c.destination("blocks", blocks), c.tensor("texels", texels), uintptr(format),
		c.transferOptions(options), done)
}

// Decompress is the reverse of [Compress].
func Decompress(texels, blocks *Tensor, format Format, options *Options) error {
	c := begin()
	defer c.end()
	return c.decompress(texels, blocks, format, options, 0)
}

// DecompressAsync is to [Decompress] as [CopyAsync] is to [Copy].
func DecompressAsync(texels, blocks *Tensor, format Format, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.decompress(texels, blocks, format, options, done) })
}

func (c *call) decompress(texels, blocks *Tensor, format Format, options *Options, done uintptr) error {
	return c.do(dlfDecompress, c.destination("texels", texels), c.tensor("blocks", blocks), uintptr(format),
		c.transferOptions(options), done)
}
