package kernel

import "github.com/godnn/godnn/internal/kernel/expr"

// Guard tells which rows of an attention get weights of zero where softmax would give NaN. Those weights still
// multiply the values, so a value that is not finite gives NaN.
type Guard uint8

// The guards.
const (
	GuardEmpty Guard = iota // rows whose scores are all -Inf
	GuardNone
	GuardAll // also rows with a score of NaN or +Inf
)

// Attention computes softmax(score(Q·Kᵀ))·V without storing the scores.
type Attention struct {
	// Sizes has the batch axes and then four more: see [Attention.Axes]. Grouped heads are two batch axes.
	Sizes []int
	// Views has Q, K, V and the result, and then those that the fields below use. All have a stride for every axis.
	Views []View
	// Score scales and masks the dot product of a query and a key, which is expr.Fold(0).
	Score expr.Value
	// With Causal set, query i sees only the keys up to i + Diagonal. Later keys and values take no part in its
	// result, even if they are not finite.
	Causal   bool
	Diagonal int
	// Window, if positive, also hides the keys up to i + Diagonal - Window from a causal query.
	Window int
	// Lengths and Starts, unless 0, number views of S32 or S64 that move only along batch axes, and whose elements count
	// as clamped between 0 and the number of keys. Keys from the length on are hidden, and the start adds to Diagonal.
	Lengths, Starts int
	// Sinks, unless 0, numbers such a view of F32: a further score for each query, whose value is zero.
	Sinks int
	Guard Guard
	Math  Math
}

// The first views of an Attention.
const (
	Queries = iota
	Keys
	Values
	Result
)

// Axes returns the numbers of the axes that follow the batch axes.
func (a *Attention) Axes() (query, key, depth, valueDepth int) {
	n := len(a.Sizes)
	return n - 4, n - 3, n - 2, n - 1
}

// IsPlain reports whether the attention has no window, lengths, starts or sinks.
func (a *Attention) IsPlain() bool {
	return a.Window == 0 && a.Lengths == 0 && a.Starts == 0 && a.Sinks == 0
}

// Buffers implements [Kernel].
func (a *Attention) Buffers() (read, written []int) {
	read = append([]int{Queries, Keys, Values}, expr.Inputs(a.Score)...)
	for _, view := range []int{a.Lengths, a.Starts, a.Sinks} {
		if view != 0 {
			read = append(read, view)
		}
	}
	return buffers(a.Views, read), buffers(a.Views, []int{Result})
}
