package op_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestAttentionOnACacheHasNoBackwardPass(t *testing.T) {
	x, one := f32(2, 3, 4), tensor.Dense(tensor.S32)
	for name, a := range map[string]op.Attention{"lengths": {Lengths: one}, "starts": {Starts: one}, "sinks": {Sinks: f32(2)}} {
		a.Queries, a.Keys, a.Values, a.Causal = x, x, x, op.CausalTopLeft
		_, err := op.Resolve(op.Backward{Forward: a, Grads: map[op.Arg]tensor.Desc{op.Queries.Grad(): {}}})
		if !errors.Is(err, errs.ErrUnsupported) || !strings.Contains(err.Error(), name) {
			t.Errorf("with %s: got %v, want a refusal that names them", name, err)
		}
	}
}
