package dlferry

import (
	"bytes"
	"structs"
	"unsafe"
)

// The C structs and constants, under their C names. Every pointer is a uintptr, which the collector does not
// follow: it may be a device address or a handle.

// Shapes and strides cross as they are, which needs an int of 64 bits.
var _ [8]byte = [unsafe.Sizeof(0)]byte{}

const (
	dlpackMajor    = 1
	dlpackMinor    = 3
	dlpackReadOnly = 1
	dlpackIsCopied = 2
	dlpackPadded   = 4

	dlfSaturate     = 1
	dlfRound        = 2
	dlfSourceStream = 4
	dlfBackground   = 8
	dlfScaleUp      = 16
)

type dlTensor struct {
	_          structs.HostLayout
	data       uintptr
	device     Device
	ndim       int32
	dtype      DType
	shape      uintptr
	strides    uintptr
	byteOffset int
}

type dlfTensor struct {
	_          structs.HostLayout
	version    [2]uint32
	managerCtx uintptr
	deleter    uintptr
	flags      uint64
	dlTensor   dlTensor
}

type dlfContextInfo struct {
	_           structs.HostLayout
	structSize  uint32
	reserved    uint32
	device      Device
	description uintptr
	native      uintptr
	stream      Stream
}

type dlfOptions struct {
	_            structs.HostLayout
	structSize   uint32
	flags        uint32
	dtype        DType
	axisCount    int32
	axes         uintptr
	runOn        uintptr
	stream       Stream
	sourceStream Stream
	scale        uintptr
	bias         uintptr

	dstIndex, srcIndex uintptr
	axis               int32
	blockCount         int32
	block              uintptr
	scaleOut           uintptr
	tensorScale        uintptr
	tensorScaleOut     uintptr
	pairs              uintptr
	color              uintptr
}

type dlfColor struct {
	_          structs.HostLayout
	structSize uint32
	matrix     Matrix
	Range      Range // the small letter would make it a keyword
	chroma     Chroma
	siting     Siting
	bits       uint32
}

type dlfPluginInfo struct {
	_          structs.HostLayout
	structSize uint32
	deviceType DeviceType
	path       uintptr
	name       uintptr
	skipped    uintptr
	table      uintptr
}

type dlfCudaFormatInfo struct {
	_          structs.HostLayout
	structSize uint32
	cuFlags    uint32
	name       uintptr
	dtype      DType
	values     uint32
	channels   uint32
	blockEdge  uint32
	planes     uint32
	normalized uint32
}

type dlfCudaArrayDesc struct {
	_                    structs.HostLayout
	structSize           uint32
	format               Format
	width, height, depth uint64
	channels             uint32
	cuFlags              uint32
	levels               uint32
	reserved             uint32
}

type dlfCudaTextureDesc struct {
	_            structs.HostLayout
	structSize   uint32
	cuFlags      uint32
	filterMode   uint32
	addressModes [3]uint32
}

type dlfUcxLimits struct {
	_          structs.HostLayout
	structSize uint32
	reserved   uint32
	maxBytes   uint64
	silenceNs  int64
}

func sizeOf[T any]() uint32 { return uint32(unsafe.Sizeof(*new(T))) }

// at gives the C memory at an address. The detour is for vet, which takes every uintptr for a stale Go pointer.
func at[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// goString copies a C string, which is empty if NULL.
func goString(address uintptr) string {
	if address == 0 {
		return ""
	}
	length := uintptr(0)
	for *at[byte](address + length) != 0 {
		length++
	}
	return string(unsafe.Slice(at[byte](address), length))
}

// beforeNUL copies the C string that the library wrote into a buffer.
func beforeNUL(buffer []byte) string { return string(buffer[:bytes.IndexByte(buffer, 0)]) }
