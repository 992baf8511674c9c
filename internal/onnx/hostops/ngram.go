package hostops

import (
	"encoding/binary"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// NGrams counts known sequences of tokens.
type NGrams struct {
	MinLength, MaxLength int
	MaxSkip              int // the most tokens that may lie between neighbours of a sequence

	columns map[string]int
}

func appendToken(key []byte, token int) []byte { return binary.AppendVarint(key, int64(token)) }

// Learn reads the sequences from pool, in which those of length n begin at starts[n-1]. Each is counted in the
// column that columns gives it.
func (g *NGrams) Learn(pool, starts, columns []int) error {
	bounds := append(slices.Clone(starts), len(pool))
	if !slices.IsSorted(bounds) || bounds[0] < 0 {
		return errs.Invalid("ngram_counts %v do not divide a pool of %d", starts, len(pool))
	}
	g.columns = map[string]int{}
	for i := range starts {
		for gram := range slices.Chunk(pool[bounds[i]:bounds[i+1]], i+1) {
			if len(columns) == 0 || columns[0] < 0 {
				return errs.Invalid("ngram_indexes must give a column to each n-gram")
			}
			var key []byte
			for _, token := range gram {
				key = appendToken(key, token)
			}
			g.columns[string(key)], columns = columns[0], columns[1:]
		}
	}
	g.MaxLength = min(g.MaxLength, len(starts))
	return nil
}

// Count writes a row of counts for each row of tokens.
func (g *NGrams) Count(dst, tokens *tensor.Tensor) {
	counts, length, width := make([]float64, dst.Len()), tokens.Desc().Dim(-1), dst.Desc().Dim(-1)
	all := Ints(tokens)
	var key []byte
	for first := range all {
		row, rest := first/length, all[first:first-first%length+length]
		for skip := range min(g.MaxSkip, length) + 1 {
			key = key[:0]
			for n := 1; n <= g.MaxLength && (n-1)*(skip+1) < len(rest); n++ {
				key = appendToken(key, rest[(n-1)*(skip+1)])
				if column, known := g.columns[string(key)]; known && n >= g.MinLength && (n > 1 || skip == 0) {
					counts[row*width+column]++
				}
			}
		}
	}
	store(dst, counts)
}
