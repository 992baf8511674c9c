package cpu

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

func TestFallsBackWhereExecutablePagesAreForbidden(t *testing.T) {
	if len(cputest.Available()) == 0 {
		t.Skip("no code is generated for this processor")
	}
	if !testenv.InChildProcess(t) {
		return
	}
	if err := unix.Prctl(unix.PR_SET_MDWE, unix.PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0); err != nil {
		t.Skipf("forbidding executable pages needs Linux 6.3: %v", err)
	}
	engine := must(New(Options{MaxISA: "avx2"}))
	if name := engine.Info().Name; !strings.Contains(name, "(portable)") || !strings.Contains(name, "forbids generated code") {
		t.Errorf("the engine is %q", name)
	}
	conformance.Run(t, engine, conformance.Cases()[:20])
}
