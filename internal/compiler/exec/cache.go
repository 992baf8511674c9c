package exec

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"sync"
	"weak"

	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// ConstantCache lets programs share the constants that they compute in the same way from the same tensors. It keeps
// none of them alive. The zero ConstantCache is empty and ready.
type ConstantCache struct {
	mu        sync.Mutex
	leaves    map[leaf]int // each has a number that is never used again
	count     int
	constants map[constantKey]weak.Pointer[constant]
}

// leaf is what only its identity can tell from another: a tensor, or else a host node.
type leaf struct {
	tensor weak.Pointer[tensor.Tensor]
	node   weak.Pointer[ir.Node]
}

// digest is a hash of how a node is computed from leaves.
type digest [sha256.Size]byte

type constantKey struct {
	engine backend.Engine
	digest digest
	index  int
	desc   tensor.Desc
}

// prune forgets what has gone, so that a cache can outlive any number of programs.
func (c *ConstantCache) prune() {
	if c.leaves == nil {
		c.leaves, c.constants = map[leaf]int{}, map[constantKey]weak.Pointer[constant]{}
	}
	maps.DeleteFunc(c.leaves, func(l leaf, _ int) bool { return l.tensor.Value() == nil && l.node.Value() == nil })
	maps.DeleteFunc(c.constants, func(_ constantKey, p weak.Pointer[constant]) bool { return p.Value() == nil })
}

// maxByValue bounds the bytes of a tensor that is known by its elements. Each graph makes its own scalars and lists of
// axes, which must not keep apart the weights that are computed with them.
const maxByValue = 64

// digests returns those of the constant nodes.
func (c *ConstantCache) digests(nodes []*ir.Node) map[*ir.Node]digest {
	digests := map[*ir.Node]digest{}
	for _, n := range nodes {
		if n.Stage != ir.Once {
			continue
		}
		key, ok := n.Key()
		if o, isConstant := n.Op.(ir.Constant); isConstant && len(o.Tensor.Bytes()) <= maxByValue {
			key = fmt.Sprintf("constant %v %x", o.Tensor.Desc(), o.Tensor.Bytes())
		} else if !ok {
			key = fmt.Sprint("leaf ", c.number(n))
		}
		text := []byte(key)
		for _, v := range n.In {
			input := digests[v.Node]
			text = fmt.Append(append(text, input[:]...), v.Index)
		}
		digests[n] = sha256.Sum256(text)
	}
	return digests
}

func (c *ConstantCache) number(n *ir.Node) int {
	var l leaf
	if o, ok := n.Op.(ir.Constant); ok {
		l.tensor = weak.Make(o.Tensor)
	} else {
		l.node = weak.Make(n)
	}
	if c.leaves[l] == 0 {
		c.count++
		c.leaves[l] = c.count
	}
	return c.leaves[l]
}
