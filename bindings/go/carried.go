package dlferry

import (
	"embed"
	"os"
	"path"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// The libraries of a released module are part of the program, which so runs wherever it is copied to.
//
//go:embed lib
var carried embed.FS

const (
	sodiumSoname = "libdlferry-sodium.so"
	rtldNoload   = 4
	mfdCloexec   = 1
)

// openFile opens a library by its path or soname. For a soname, the copy that the module carries comes first.
func openFile(file string) (uintptr, error) {
	const mode = purego.RTLD_NOW | purego.RTLD_LOCAL
	bytes, err := carried.ReadFile("lib/" + runtime.GOARCH + "/" + file)
	if err != nil || path.Base(file) != file {
		return purego.Dlopen(file, mode)
	}
	// A copy that the process already has is shared, so that both sides know each other's handles.
	if handle, err := purego.Dlopen(file, mode|rtldNoload); err == nil {
		return handle, nil
	}
	if file == ucxSoname {
		// The loader cannot find this one by itself, but knows it by its soname once it is open.
		if _, err := openFile(sodiumSoname); err != nil {
			return 0, err
		}
	}
	unpacked, err := inMemory(bytes)
	if err != nil {
		return 0, err
	}
	return purego.Dlopen(unpacked, mode)
}

// inMemory gives the path of a new file with those bytes. The file is never closed: the loader would take a later one
// with the same descriptor for the same library.
func inMemory(bytes []byte) (string, error) {
	// The number of memfd_create on amd64, the only architecture whose libraries are carried.
	const memfdCreate = 319
	name := []byte("dlferry\x00")
	descriptor, _, errno := syscall.Syscall(memfdCreate, uintptr(unsafe.Pointer(&name[0])), mfdCloexec, 0)
	if errno != 0 {
		return "", os.NewSyscallError("memfd_create", errno)
	}
	// A debugger opens the path too, and would take "self" for itself.
	process, err := os.Readlink("/proc/self")
	if err != nil {
		return "", err
	}
	file := "/proc/" + process + "/fd/" + strconv.Itoa(int(descriptor))
	return file, os.WriteFile(file, bytes, 0)
}
