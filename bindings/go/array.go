package dlferry

// An Array is a CUDA array. Its tensors are [depth, height, width, channels], without the axes that it lacks.
type Array struct{ handle }

// ArrayDesc describes an [Array].
type ArrayDesc struct {
	Format               Format
	Width, Height, Depth int    // in texels; 0 for an axis that is absent
	Channels             int    // 0 is the format's own count, or 1
	Levels               int    // of a mipmap; 0 for a plain array
	Flags                uint32 // CUDA_ARRAY3D_*; those that the format needs are added
}

// TextureDesc describes a texture. Zero is every field's default.
type TextureDesc struct {
	Flags        uint32    // CU_TRSF_*; those that the array needs are added
	FilterMode   uint32    // a CUfilter_mode
	AddressModes [3]uint32 // a CUaddress_mode for each of x, y and z
}

// An Origin is the corner of a box in an [Array], in texels.
type Origin struct{ X, Y, Z int }

var (
	dlfCudaArrayCreate     = core.declare("dlf_cuda_array_create")
	dlfCudaArrayAdopt      = core.declare("dlf_cuda_array_adopt")
	dlfCudaArrayPart       = core.declare("dlf_cuda_array_part")
	dlfCudaArrayGetDesc    = core.declare("dlf_cuda_array_get_desc")
	dlfCudaArrayWrite      = core.declare("dlf_cuda_array_write")
	dlfCudaArrayRead       = core.declare("dlf_cuda_array_read")
	dlfCudaArrayGetTexture = core.declare("dlf_cuda_array_get_texture")
	dlfCudaArrayGetSurface = core.declare("dlf_cuda_array_get_surface")
	dlfCudaArrayRelease    = core.declare("dlf_cuda_array_release")
)

// makeArray calls a function whose last argument receives an array.
func (c *call) makeArray(f *function, arguments ...uintptr) (*Array, error) {
	var native uintptr
	if err := c.do(f, append(arguments, pin(c, &native))...); err != nil {
		return nil, err
	}
	a := new(Array)
	a.resource = own(a, native, func() { dlfCudaArrayRelease.invoke(native) })
	return a, nil
}

// NewArray makes an array with undefined contents.
func (x *Context) NewArray(desc ArrayDesc) (*Array, error) {
	c := begin()
	defer c.end()
	return c.makeArray(dlfCudaArrayCreate, use(c, "the context", x), pin(c, &dlfCudaArrayDesc{
		structSize: sizeOf[dlfCudaArrayDesc](),
		format:     desc.Format,
		width:      narrow[uint64](c, "Width", desc.Width),
		height:     narrow[uint64](c, "Height", desc.Height),
		depth:      narrow[uint64](c, "Depth", desc.Depth),
		channels:   narrow[uint32](c, "Channels", desc.Channels),
		levels:     narrow[uint32](c, "Levels", desc.Levels),
		cuFlags:    desc.Flags,
	}))
}

// AdoptArray borrows a CUarray of this context, never a mipmapped one. It must outlive the result.
func (x *Context) AdoptArray(native uintptr) (*Array, error) {
	c := begin()
	defer c.end()
	return c.makeArray(dlfCudaArrayAdopt, use(c, "the context", x), native)
}

// Part returns one mipmap level or plane, which stays valid if a is closed.
func (a *Array) Part(level, plane int) (*Array, error) {
	c := begin()
	defer c.end()
	return c.makeArray(dlfCudaArrayPart, use(c, "the array", a), uintptr(narrow[uint32](c, "level", level)),
		uintptr(narrow[uint32](c, "plane", plane)))
}

func (a *Array) describe() (desc dlfCudaArrayDesc, native uintptr, err error) {
	c := begin()
	defer c.end()
	desc.structSize = sizeOf[dlfCudaArrayDesc]()
	err = c.do(dlfCudaArrayGetDesc, use(c, "the array", a), pin(c, &desc), pin(c, &native))
	return desc, native, err
}

// Desc describes the array.
func (a *Array) Desc() (ArrayDesc, error) {
	d, _, err := a.describe()
	return ArrayDesc{d.format, int(d.width), int(d.height), int(d.depth), int(d.channels), int(d.levels), d.cuFlags}, err
}

// Native returns the CUarray, or the CUmipmappedArray where there are levels.
func (a *Array) Native() (uintptr, error) {
	_, native, err := a.describe()
	return native, err
}

func (c *call) origin(o Origin) uintptr {
	return store(c, narrow[uint64](c, "X", o.X), narrow[uint64](c, "Y", o.Y), narrow[uint64](c, "Z", o.Z))
}

// Write copies src into the box that it covers from origin, and has finished on return. BC formats encode texels, a
// video format takes RGB if the options have a Color, and a whole mipmapped array gets every level.
func (a *Array) Write(src *Tensor, origin Origin, options *Options) error {
	c := begin()
	defer c.end()
	return c.writeArray(a, src, origin, options, 0)
}

// WriteAsync returns before an [Array.Write] has finished only if that runs in the Background.
func (a *Array) WriteAsync(src *Tensor, origin Origin, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.writeArray(a, src, origin, options, done) })
}

func (c *call) writeArray(a *Array, src *Tensor, origin Origin, options *Options, done uintptr) error {
	return c.do(dlfCudaArrayWrite, use(c, "the array", a), c.origin(origin), c.tensor("src", src),
		c.transferOptions(options, src), done)
}

// Read fills dst from the box that it covers from origin, and has finished on return.
func (a *Array) Read(dst *Tensor, origin Origin, options *Options) error {
	c := begin()
	defer c.end()
	return c.readArray(a, dst, origin, options, 0)
}

// ReadAsync is to [Array.Read] as [Array.WriteAsync] is to [Array.Write].
func (a *Array) ReadAsync(dst *Tensor, origin Origin, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.readArray(a, dst, origin, options, done) })
}

func (c *call) readArray(a *Array, dst *Tensor, origin Origin, options *Options, done uintptr) error {
	return c.do(dlfCudaArrayRead, c.destination("dst", dst), use(c, "the array", a), c.origin(origin),
		c.transferOptions(options), done)
}

// Texture returns a CUtexObject, which the array owns.
func (a *Array) Texture(desc TextureDesc) (texture uint64, err error) {
	c := begin()
	defer c.end()
	err = c.do(dlfCudaArrayGetTexture, use(c, "the array", a), pin(c, &dlfCudaTextureDesc{
		structSize: sizeOf[dlfCudaTextureDesc](), cuFlags: desc.Flags, filterMode: desc.FilterMode,
		addressModes: desc.AddressModes,
	}), pin(c, &texture))
	return texture, err
}

// Surface returns a CUsurfObject, which the array owns. It needs the flag CUDA_ARRAY3D_SURFACE_LDST.
func (a *Array) Surface() (surface uint64, err error) {
	c := begin()
	defer c.end()
	err = c.do(dlfCudaArrayGetSurface, use(c, "the array", a), pin(c, &surface))
	return surface, err
}

// Close frees the array with its textures and surface. The caller's own work on them must have finished.
func (a *Array) Close() error { return closeOwner(a) }
