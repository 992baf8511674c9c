package ir

import (
	"fmt"

	"github.com/godnn/godnn/graph/dim"
)

type relation uint8

const (
	equal relation = iota
	atMost
	broadcastsTo
	indexes // 0 <= a < b
)

// Check is a relation between two dims.
type Check struct {
	relation relation
	a, b     dim.Dim
}

func (c Check) holds(a, b dim.Dim) bool {
	if c.relation == indexes {
		return dim.Of(0).AtMost(a) && a.Add(dim.Of(1)).AtMost(b)
	}
	return a == b || c.relation == atMost && a.AtMost(b) || c.relation == broadcastsTo && a == dim.Of(1)
}

func (c Check) complaint(a, b dim.Dim) string {
	if c.relation == indexes {
		if fromEnd, ok := c.a.Sub(c.b).Const(); ok && fromEnd < 0 && c.b != b {
			return fmt.Sprintf("index %d is out of range [%v, %v]", fromEnd, dim.Of(0).Sub(b), b.Sub(dim.Of(1)))
		}
		return fmt.Sprintf("index %v is out of range [0, %v]", a, b.Sub(dim.Of(1)))
	}
	format := [...]string{"the sizes %s and %s must be equal", "%s must be at most %s", "a size of %s does not fit %s"}
	show := func(symbolic, value dim.Dim) string {
		if symbolic == value {
			return value.String()
		}
		return fmt.Sprintf("%v (%v)", value, symbolic)
	}
	return fmt.Sprintf(format[c.relation], show(c.a, a), show(c.b, b))
}

func (n *Node) require(r relation, a, b dim.Dim) {
	if c := (Check{r, a, b}); !c.holds(a, b) {
		n.Checks = append(n.Checks, c)
	}
}

func (n *Node) requireBroadcast(from, to []dim.Dim) {
	for i, d := range from {
		n.require(broadcastsTo, d, to[len(to)-len(from)+i])
	}
}
