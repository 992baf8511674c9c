package api_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testing/testenv"
)

var goSnippet = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")

func pages() []string {
	return slices.Concat(must(filepath.Glob("../*.md")), must(filepath.Glob("../docs/*.md")))
}

func read(path string) string {
	return strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n")
}

func goList(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "go", "install Go"), append([]string{"list"}, args...)...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// essence drops what a snippet may leave out: spacing, and the line with which the examples check an error.
func essence(code string) string {
	lines := []string{""}
	for line := range strings.Lines(code) {
		if line = strings.Join(strings.Fields(line), " "); line != "" && line != "check(err)" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// A snippet is either a program, or consecutive lines of a file that is built with the module or its tests.
func TestSnippetsCompile(t *testing.T) {
	const format = `{{range .GoFiles}}{{$.Dir}}/{{println .}}{{end}}{{range .TestGoFiles}}{{$.Dir}}/{{println .}}{{end}}` +
		`{{range .XTestGoFiles}}{{$.Dir}}/{{println .}}{{end}}`
	var sources []string
	for path := range strings.Lines(goList(t, "-f", format, "../...")) {
		sources = append(sources, essence(read(strings.TrimSpace(path))))
	}
	snippets := 0
	for _, page := range pages() {
		for _, match := range goSnippet.FindAllStringSubmatch(read(page), -1) {
			snippets++
			if code := essence(match[1]); strings.Contains(code, "\npackage main\n") {
				program := filepath.Join(t.TempDir(), "main.go")
				must(0, os.WriteFile(program, []byte(match[1]), 0o666))
				goList(t, "-export", program)
			} else if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) }) {
				t.Errorf("%s: this is in no Go file; make it part of an Example:\n%s", page, match[1])
			}
		}
	}
	if snippets == 0 {
		t.Error("no snippet was found")
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read("../README.md")
	for _, page := range must(filepath.Glob("../docs/*.md")) {
		if !strings.Contains(readme, "](docs/"+filepath.Base(page)+") |") {
			t.Errorf("the README's table lacks %s", page)
		}
	}
}
