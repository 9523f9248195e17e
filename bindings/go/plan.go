package dlferry

import "slices"

// A Plan is a transfer that has been checked and planned, and can be run any number of times, on any stream and from
// any goroutine. Each run reads the source, the indexes and the factors afresh. The plan keeps its tensors, and pins
// their slices, until it is closed and its runs have ended.
//
// A run's options may set only Stream, SourceStream and Background, and the plan's may set only the others.
type Plan struct {
	handle
	used, written []region
}

var (
	dlfPlanCopy        = core.declare("dlf_plan_copy")
	dlfPlanCopyBatch   = core.declare("dlf_plan_copy_batch")
	dlfPlanCopyIndexed = core.declare("dlf_plan_copy_indexed")
	dlfPlanRun         = core.declare("dlf_plan_run")
	dlfPlanExplain     = core.declare("dlf_plan_explain")
	dlfPlanRelease     = core.declare("dlf_plan_release")
)

// prepare makes a plan in a call that ends when the plan is freed.
func prepare(transfer func(c *call, plan uintptr) error) (*Plan, error) {
	c := begin()
	c.kind = preparing
	var native uintptr
	if err := transfer(c, pin(c, &native)); err != nil {
		c.end()
		return nil, err
	}
	c.handles = releaseAll(c.handles)
	p := &Plan{used: merged(c.used), written: merged(c.written)}
	p.resource = own(p, native, func() {
		dlfPlanRelease.invoke(native)
		c.end()
	})
	return p, nil
}

// PrepareCopy makes the plan of a [Copy].
func PrepareCopy(dst, src *Tensor, options *Options) (*Plan, error) {
	return prepare(func(c *call, plan uintptr) error { return c.copy(dlfPlanCopy, dst, src, options, plan) })
}

// PrepareCopyBatch makes the plan of a [CopyBatch].
func PrepareCopyBatch(dst, src []*Tensor, options *Options) (*Plan, error) {
	return prepare(func(c *call, plan uintptr) error { return c.copyBatch(dlfPlanCopyBatch, dst, src, options, plan) })
}

// PrepareCopyIndexed makes the plan of a [CopyIndexed].
func PrepareCopyIndexed(dst, dstIndex, src, srcIndex *Tensor, options *Options) (*Plan, error) {
	return prepare(func(c *call, plan uintptr) error {
		return c.copyIndexed(dlfPlanCopyIndexed, dst, dstIndex, src, srcIndex, options, plan)
	})
}

// Run does the transfer, and has finished on return.
func (p *Plan) Run(options *Options) error {
	c := begin()
	defer c.end()
	return c.run(p, options, 0)
}

// RunAsync is to [Plan.Run] as [CopyAsync] is to [Copy].
func (p *Plan) RunAsync(options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.run(p, options, done) })
}

func (c *call) run(p *Plan, options *Options, done uintptr) error {
	native := use(c, "the plan", p)
	if c.err != nil {
		return c.err
	}
	c.keepsHandles, c.used, c.written = true, slices.Clip(p.used), slices.Clip(p.written)
	return c.do(dlfPlanRun, native, c.transferOptions(options), done)
}

// Explain describes the plan. It is for a person: the wording may change.
func (p *Plan) Explain() (string, error) {
	c := begin()
	defer c.end()
	text := make([]byte, 4096)
	if err := c.do(dlfPlanExplain, use(c, "the plan", p), pinSlice(c, text), uintptr(len(text))); err != nil {
		return "", err
	}
	return beforeNUL(text), nil
}

// Close never waits. Runs that are under way go on.
func (p *Plan) Close() error { return closeOwner(p) }
