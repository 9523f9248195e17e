package dlferry

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A library is opened once, so these tests start the test program again, as a probe.
func TestMain(m *testing.M) {
	if os.Getenv("DLFERRY_TEST_PROBE") == "" {
		os.Exit(m.Run())
	}
	for _, err := range []error{errorOf(Open("cpu")), errorOf(Listen("", 0, "secret", nil))} {
		fmt.Println(errors.Is(err, ErrUnavailable), err)
	}
}

// probe gives the outcomes of the first use of each library, with the loader's path empty.
func probe(library string) (core, ucx string) {
	command := exec.Command(must(os.Executable()))
	command.Env = append(os.Environ(), "DLFERRY_TEST_PROBE=1", "LD_LIBRARY_PATH=", "DLFERRY_LIBRARY="+library,
		"GORACE=atexit_sleep_ms=0")
	core, ucx, _ = strings.Cut(strings.TrimSpace(string(must(command.Output()))), "\n")
	return core, ucx
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q lacks %q", text, word)
		}
	}
}

// mapped gives the file of a library that this process has loaded.
func mapped(name string) string {
	return regexp.MustCompile(`/.*/` + name + `\.so.*`).FindString(string(must(os.ReadFile("/proc/self/maps"))))
}

func coreFile() string {
	must(Version())
	return mapped("libdlferry")
}

func TestAMissingLibrarySaysWhereWeLookedAndWhatToDo(t *testing.T) {
	outcome, _ := probe("/no/such 100%.so")
	mentions(t, outcome, "true", `"/no/such 100%.so" from DLFERRY_LIBRARY`, "No such file", "install dlferry")
	if outcome, _ = probe(""); outcome == "false <nil>" {
		t.Skip("this machine has dlferry installed")
	}
	mentions(t, outcome, "true", `"libdlferry.so.0" on the loader's path`, "LD_LIBRARY_PATH", "set DLFERRY_LIBRARY")
}

func TestALibraryThatIsTooOldSaysSo(t *testing.T) {
	for source, words := range map[string]string{
		"unsigned dlf_version(void) { return 9; }":     "it is version 0.0.9",
		"unsigned dlf_version(void) { return 0x200; }": "it has no dlf_",
		"int unrelated;": "it has no dlf_",
	} {
		file := filepath.Join(t.TempDir(), "old.so")
		compiler := exec.Command("sh", "-c", `${CC:-cc} -shared -fPIC -xc - -o "$0"`, file)
		compiler.Stdin = strings.NewReader(source)
		ok(compiler.Run())
		outcome, _ := probe(file)
		mentions(t, outcome, "true", file, words, "install dlferry 0.2.0 or later")
	}
}

func TestUCXIsOptionalAndLookedForBesideTheLibrary(t *testing.T) {
	folder := t.TempDir()
	library := filepath.Join(folder, "named.so")
	ok(os.Symlink(coreFile(), library))
	core, ucx := probe(library)
	equal(t, core, "false <nil>")
	mentions(t, ucx, "true", filepath.Join(folder, ucxSoname), "built with UCX")

	listen(t, nil)
	ok(os.Symlink(mapped("libdlferry-ucx"), filepath.Join(folder, ucxSoname)))
	_, ucx = probe(library)
	equal(t, ucx, "false <nil>")
}
