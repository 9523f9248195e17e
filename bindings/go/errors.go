package dlferry

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// A Code is a kind of failure, for [errors.Is].
type Code int32

const (
	ErrInvalidArgument Code = 1 // the call is wrong
	ErrUnsupported     Code = 2 // this build, driver or device cannot do it; also [errors.ErrUnsupported]
	ErrUnavailable     Code = 3 // no such library, device, driver or plugin here, or no SMs left
	ErrOutOfMemory     Code = 4
	ErrDevice          Code = 5 // the driver failed; the context is still usable
	ErrDeviceLost      Code = 6 // the context is unusable from now on
	ErrInternal        Code = 7
	ErrTimeout         Code = 8 // the library's own limit; a call that takes a context gives the context's error
	ErrDisconnected    Code = 9 // the connection is unusable from now on

	ErrClosed Code = -1 // an argument was closed or moved; also [fs.ErrClosed]
)

var codeTexts = map[Code]string{
	ErrInvalidArgument: "invalid argument",
	ErrUnsupported:     "unsupported",
	ErrUnavailable:     "unavailable",
	ErrOutOfMemory:     "out of memory",
	ErrDevice:          "device failure",
	ErrDeviceLost:      "device lost",
	ErrInternal:        "internal error",
	ErrTimeout:         "timeout",
	ErrDisconnected:    "disconnected",
	ErrClosed:          "closed",
}

func (c Code) Error() string {
	if text, known := codeTexts[c]; known {
		return "dlferry: " + text
	}
	return fmt.Sprintf("dlferry: error %d", int32(c))
}

// Is matches the standard library's errors of the same meaning.
func (c Code) Is(target error) bool {
	return c == ErrUnsupported && target == errors.ErrUnsupported || c == ErrClosed && target == fs.ErrClosed
}

// An Error is a failed call.
type Error struct {
	Code    Code
	Native  int // the driver's own code, such as the CUresult; 0 if there is none
	Message string
}

func (e *Error) Error() string { return "dlferry: " + e.Message }

// Unwrap returns the Code.
func (e *Error) Unwrap() error { return e.Code }

func failure(code Code, format string, arguments ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, arguments...)}
}

var (
	dlfErrorCode       = core.declare("dlf_error_code")
	dlfErrorNativeCode = core.declare("dlf_error_native_code")
	dlfErrorMessage    = core.declare("dlf_error_message")
	dlfErrorRelease    = core.declare("dlf_error_release")
)

// optionNames respells the fields of dlf_options, which the library's messages name, as those of [Options].
// Of two that start alike, the longer comes first.
var optionNames = strings.NewReplacer(
	"options.dtype", "Options.DType", "options.axes", "Options.Axes", "options.axis", "Options.Axis",
	"options.scale_out", "Options.ScaleOut", "options.scale_up", "Options.ScaleUp", "options.scale", "Options.Scale",
	"options.tensor_scale_out", "Options.TensorScaleOut", "options.tensor_scale", "Options.TensorScale",
	"options.bias", "Options.Bias", "options.block", "Options.Block", "options.pairs", "Options.Pairs",
	"options.dst_index", "Options.DstIndex", "options.src_index", "Options.SrcIndex",
	"options.color", "Options.Color",
	"options.run_on", "Options.RunOn", "options.stream", "Options.Stream", "options.source_stream", "Options.SourceStream",
)

// takeError converts and releases a dlf_error, which may be NULL.
func takeError(native uintptr) error {
	if native == 0 {
		return nil
	}
	defer dlfErrorRelease.invoke(native)
	return &Error{
		Code:    Code(dlfErrorCode.invoke(native)),
		Native:  int(int32(dlfErrorNativeCode.invoke(native))),
		Message: optionNames.Replace(goString(dlfErrorMessage.invoke(native))),
	}
}
