package godnn_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testenv"
)

const module = "github.com/godnn/godnn"

// layers lists the packages from the top down, as docs/architecture.md does. A package imports only from its own
// entry, which covers the folders beneath it, and from later layers. "." is the root package.
var layers = []string{
	"cmd bench examples api internal/replay",
	"internal/runner internal/bench internal/dnnl",
	"internal/zoo internal/inputs internal/onnxtest",
	"onnx internal/npy tensor/imagetensor",
	"internal/translate",
	"graph internal/onnxpb internal/host",
	"internal/rewrite internal/plan",
	"internal/interpret",
	"internal/ir opencl",
	". graph/dim",
	"internal/cpu internal/gpu internal/bridge internal/conformance",
	"internal/primitive internal/suite",
	"internal/lower internal/backend internal/ref internal/verbose",
	"internal/opfield",
	"op internal/kernel",
	"internal/funcs",
	"internal/expr internal/compare",
	"tensor",
	"internal/formula internal/hostmem internal/option",
	"internal/atomicfile internal/errs internal/intern internal/ints internal/testenv",
}

// placeOf returns the longest entry that covers a package, and its layer.
func placeOf(path string) (entry string, layer int) {
	name := strings.TrimPrefix(strings.TrimPrefix(path, module), "/")
	if name == "" {
		name = "."
	}
	for i, entries := range layers {
		for e := range strings.FieldsSeq(entries) {
			if strings.HasPrefix(name+"/", e+"/") && len(e) > len(entry) {
				entry, layer = e, i
			}
		}
	}
	return entry, layer
}

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "go", "install Go"), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS=linux"), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestImportsPointDown(t *testing.T) {
	for line := range strings.Lines(goTool(t, "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		paths := strings.Fields(line)
		from, fromLayer := placeOf(paths[0])
		if from == "" {
			t.Errorf("%s is in no layer", paths[0])
		}
		mayLoadDrivers := from == "opencl" || from == "internal/replay"
		for _, path := range paths[1:] {
			to, toLayer := placeOf(path)
			if strings.HasPrefix(path, module) && to != from && (toLayer <= fromLayer || to == "internal/gpu" && !mayLoadDrivers) {
				t.Errorf("%s imports %s", paths[0], path)
			}
		}
	}
}

func TestTheLibraryLeavesOutTheCommandsDependencies(t *testing.T) {
	allowed := []string{
		module, "github.com/edsrzf/mmap-go", "github.com/hashicorp/golang-lru/v2", "github.com/klauspost/cpuid/v2",
		"github.com/x448/float16", "golang.org/x/sync", "golang.org/x/sys",
		"google.golang.org/protobuf", "github.com/ebitengine/purego", "golang.org/x/image",
		"github.com/bep/imagemeta", "golang.org/x/text", // for tensor/imagetensor
		"github.com/KimMachineGun/automemlimit", "github.com/pbnjay/memory", // the first imports the second
	}
	public := []string{".", "./op", "./tensor/...", "./graph/...", "./onnx", "./opencl"}
	modules := goTool(t, append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, public...)...)
	for _, path := range slices.Compact(strings.Fields(modules)) {
		if !slices.Contains(allowed, path) {
			t.Errorf("the library depends on %s", path)
		}
	}
}

func TestAProgramThatImportsOnlyONNXIsStatic(t *testing.T) {
	path := filepath.Join(t.TempDir(), "program")
	goTool(t, "build", "-o", path, "./testdata/static")
	program, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if libraries, _ := program.ImportedLibraries(); len(libraries) > 0 || program.Section(".interp") != nil {
		t.Errorf("the program is linked to %v", libraries)
	}
	if slices.Contains(strings.Fields(goTool(t, "list", "-deps", "./testdata/static")), "net") {
		t.Error("the program links package net")
	}
}
