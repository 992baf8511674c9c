package engine

import (
	"testing"

	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestOnlyLargeReordersWithIndependentRowsGoInSlabs(t *testing.T) {
	engine := testenv.Must(Defaults().New(cpu.New(cpu.Options{})))
	defer engine.Close()
	large := tensor.Dense(tensor.F32, 64, 1<<20)
	for name, c := range map[string]struct {
		op.Reorder
		rows int
	}{
		"plain":            {op.Reorder{Src: large}, 8},
		"scales by column": {op.Reorder{Src: large, Quant: op.Quant{op.Src.Scales(): tensor.Dense(tensor.F32, 1, 1<<20)}}, 8},
		"scales by row":    {op.Reorder{Src: large, Quant: op.Quant{op.Src.Scales(): tensor.Dense(tensor.F32, 64, 1)}}, 0},
		"dropout":          {op.Reorder{Src: large, Post: op.Post{op.Dropout(0.5)}}, 0},
		"the last element": {op.Reorder{Src: large.Sub([]int{63, 1<<20 - 1}, []int{1, 1})}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c.Dst = tensor.Any(tensor.F16)
			if _, rows := slabs(testenv.Must(engine.compile(c.Reorder))); rows != c.rows {
				t.Errorf("a slab has %d rows, want %d", rows, c.rows)
			}
		})
	}
}
