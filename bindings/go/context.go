package dlferry

// A Context is a place where tensors live. They keep their memory, whatever contexts are closed.
type Context struct{ handle }

// A Mechanism is what limits a CUDA context's SMs.
type Mechanism int32

const (
	WholeDevice  Mechanism = 0 // nothing does
	Green        Mechanism = 1 // SMs of its own, and the primary context's memory
	ExecAffinity Mechanism = 2 // a cap on SMs, which needs MPS
)

// ContextInfo describes a [Context].
type ContextInfo struct {
	Device      Device // the label of the tensors that are allocated here
	Description string
	Native      uintptr // CUcontext, cl_context, ...; zero for the CPU
	Stream      Stream  // the context's own non-blocking stream, for the caller's use; zero where there are none
}

var (
	dlfContextOpen       = core.declare("dlf_context_open")
	dlfContextAdopt      = core.declare("dlf_context_adopt")
	dlfContextGetInfo    = core.declare("dlf_context_get_info")
	dlfContextTrim       = core.declare("dlf_context_trim")
	dlfContextRelease    = core.declare("dlf_context_release")
	dlfCudaContextCreate = core.declare("dlf_cuda_context_create")
	dlfCudaPartition     = core.declare("dlf_cuda_partition")
	dlfCudaContextGetSms = core.declare("dlf_cuda_context_get_sms")
)

func ownContext(native uintptr) *Context {
	x := new(Context)
	x.resource = own(x, native, func() { dlfContextRelease.invoke(native) })
	return x
}

// makeContext calls a function whose last argument receives a context.
func (c *call) makeContext(f *function, arguments ...uintptr) (*Context, error) {
	var native uintptr
	if err := c.do(f, append(arguments, pin(c, &native))...); err != nil {
		return nil, err
	}
	return ownContext(native), nil
}

// Open opens "cpu", "cuda", "cuda_host" (pinned memory), "cuda_managed" or a plugin's device. An index may follow, as in
// "cuda:1". The CUDA names use the GPU's primary context.
func Open(name string) (*Context, error) {
	c := begin()
	defer c.end()
	return c.makeContext(dlfContextOpen, c.text("name", name))
}

// Adopt borrows the program's own context, such as a CUcontext, which must outlive everything that is made from it.
func Adopt(name string, native uintptr) (*Context, error) {
	c := begin()
	defer c.end()
	return c.makeContext(dlfContextAdopt, c.text("name", name), native)
}

// NewCUDAContext makes a CUcontext of its own, with the flags of cuCtxCreate.
func NewCUDAContext(gpu int, flags uint32) (*Context, error) {
	c := begin()
	defer c.end()
	return c.makeContext(dlfCudaContextCreate, uintptr(narrow[int32](c, "gpu", gpu)), uintptr(flags))
}

// Partition makes a context for each count of SMs, or none. Counts are rounded up, and one may be 0: all that are left.
func Partition(gpu int, mechanism Mechanism, smCounts ...int) ([]*Context, error) {
	c := begin()
	defer c.end()
	counts, natives := make([]uint32, len(smCounts)), make([]uintptr, len(smCounts))
	for i, count := range smCounts {
		counts[i] = narrow[uint32](c, "a count of SMs", count)
	}
	err := c.do(dlfCudaPartition, uintptr(narrow[int32](c, "gpu", gpu)), uintptr(mechanism), uintptr(len(counts)),
		pinSlice(c, counts), pinSlice(c, natives))
	if err != nil {
		return nil, err
	}
	contexts := make([]*Context, len(natives))
	for i, native := range natives {
		contexts[i] = ownContext(native)
	}
	return contexts, nil
}

// Info describes the context. Its handles are valid until the context is closed or dropped.
func (x *Context) Info() (ContextInfo, error) {
	c := begin()
	defer c.end()
	info := dlfContextInfo{structSize: sizeOf[dlfContextInfo]()}
	if err := c.do(dlfContextGetInfo, use(c, "the context", x), pin(c, &info)); err != nil {
		return ContextInfo{}, err
	}
	return ContextInfo{info.device, goString(info.description), info.native, info.stream}, nil
}

// SMs returns how many a CUDA context was granted, and what limits it to them.
func (x *Context) SMs() (int, Mechanism, error) {
	c := begin()
	defer c.end()
	var count uint32
	var mechanism Mechanism
	err := c.do(dlfCudaContextGetSms, use(c, "the context", x), pin(c, &count), pin(c, &mechanism))
	return int(count), mechanism, err
}

// Trim gives cached memory back to the driver. It may wait for the context's running kernels.
func (x *Context) Trim() error {
	c := begin()
	defer c.end()
	return c.do(dlfContextTrim, use(c, "the context", x))
}

// Close releases the context, and a partition's SMs.
func (x *Context) Close() error { return closeOwner(x) }
