// Package dlferry moves any DLPack tensor, with any strides and type, from any memory to any other.
//
// It needs no cgo. The first call opens the C library: the file that the environment variable DLFERRY_LIBRARY names, or
// else the copy that a released module carries into your program. A clone of the repository carries none, and takes
// libdlferry.so.0 from the loader's path.
//
// Everything may be used from any goroutine. Close never waits for other users and may be repeated: later calls give
// [ErrClosed], and what is closed is freed once the calls, transfers and views that use it have ended. The collector
// closes what is dropped, but it does not see how much device memory that holds.
package dlferry

import (
	"fmt"
	"os"
	"sync"

	"github.com/ebitengine/purego"
)

// A library is opened on first use, and never closed.
type library struct {
	functions []*function
	open      func() error
}

// A function's address is set once its library is open.
type function struct {
	library *library
	name    string
	address uintptr
}

const (
	coreSoname    = "libdlferry.so.0"
	oldestVersion = 0<<16 | 2<<8 | 0
)

var (
	core       = new(library)
	dlfVersion = core.declare("dlf_version")
)

func init() { core.open = sync.OnceValue(openCore) }

func openCore() error {
	const advice = "install dlferry %s or later and put its folder on LD_LIBRARY_PATH, or set DLFERRY_LIBRARY to its file"
	file, where := coreSoname, "on the loader's path"
	if named := os.Getenv("DLFERRY_LIBRARY"); named != "" {
		file, where = named, "from DLFERRY_LIBRARY"
	}
	err := core.bind(file)
	if dlfVersion.address != 0 {
		if version := dlfVersion.invoke(); uint32(version) < oldestVersion {
			err = fmt.Errorf("it is version %s", versionText(version))
		}
	}
	if err != nil {
		return failure(ErrUnavailable, "cannot use %q %s: %v; "+advice, file, where, err, versionText(oldestVersion))
	}
	return nil
}

func (l *library) declare(name string) *function {
	f := &function{library: l, name: name}
	l.functions = append(l.functions, f)
	return f
}

// bind finds every function that it can, so that even a library that is too old can say its version.
func (l *library) bind(file string) error {
	handle, err := openFile(file)
	if err != nil {
		return err
	}
	for _, f := range l.functions {
		if f.address, _ = purego.Dlsym(handle, f.name); f.address == 0 {
			err = fmt.Errorf("it has no %s, so it is too old or another library", f.name)
		}
	}
	return err
}

// invoke needs an open library. SyscallN spares us the reflection of purego.RegisterFunc.
func (f *function) invoke(arguments ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(f.address, arguments...)
	return result
}

// Version returns that of the C library, such as "0.2.0", or says why the library cannot be used.
func Version() (string, error) {
	if err := core.open(); err != nil {
		return "", err
	}
	return versionText(dlfVersion.invoke()), nil
}

func versionText(version uintptr) string {
	return fmt.Sprintf("%d.%d.%d", uint16(version>>16), uint8(version>>8), uint8(version))
}
