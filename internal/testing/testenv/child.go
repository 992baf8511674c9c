package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"testing"
)

// InChildProcess serves a top-level test that restricts its process for good. It runs the test again in a process of
// its own, where it returns true. In the first process it passes on the outcome, and returns false.
func InChildProcess(t *testing.T) bool {
	t.Helper()
	const variable = "GODNN_TEST_CHILD"
	if os.Getenv(variable) == t.Name() {
		return true
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+t.Name())
	switch output, err := child.CombinedOutput(); {
	case err != nil:
		t.Errorf("%v\n%s", err, output)
	case !bytes.Contains(output, []byte("--- PASS: "+t.Name())):
		t.Skipf("%s", output)
	}
	return false
}
