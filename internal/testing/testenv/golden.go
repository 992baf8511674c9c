package testenv

import (
	"os"
	"strings"
	"testing"
)

// Golden compares generated text with a file of the repository. With $GODNN_TEST_UPDATE set, it rewrites the file.
func Golden(t testing.TB, path, got string) {
	t.Helper()
	if os.Getenv("GODNN_TEST_UPDATE") != "" {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		Missing(t, path, "run the test from its package's folder")
	}
	if strings.ReplaceAll(string(want), "\r\n", "\n") != got {
		t.Errorf("%s is out of date: run with GODNN_TEST_UPDATE=1, and review the difference", path)
	}
}
