package conformance

import (
	"testing"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/cpu"
)

func newCPU(t testing.TB) backend.Engine {
	t.Helper()
	engine, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return engine
}

func TestCPU(t *testing.T) { Run(t, newCPU(t), Cases()) }
