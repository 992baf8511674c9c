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
)

// Check is a relation between two dims.
type Check struct {
	relation relation
	a, b     dim.Dim
}

func (c Check) holds(a, b dim.Dim) bool {
	return a == b || c.relation == atMost && a.AtMost(b) || c.relation == broadcastsTo && a == dim.Of(1)
}

func (c Check) complaint(a, b dim.Dim) string {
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
