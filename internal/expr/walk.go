package expr

import (
	encoding "encoding/binary"
	"slices"
)

// Schedule lists the outputs and all that they depend on, each once and after its arguments. It skips zero Values.
func Schedule(outputs ...Value) []Value {
	var order []Value
	seen := map[Value]bool{{}: true}
	var visit func(values []Value)
	visit = func(values []Value) {
		for _, v := range values {
			if !seen[v] {
				seen[v] = true
				visit(v.Args())
				order = append(order, v)
			}
		}
	}
	visit(outputs)
	return order
}

// Inputs returns the numbers of the inputs that the outputs load or gather from, in rising order.
func Inputs(outputs ...Value) []int { return indices(outputs, OpInput, OpGather) }

// Folds returns the numbers of the folds that the outputs use, in rising order.
func Folds(outputs ...Value) []int { return indices(outputs, OpFold) }

func indices(outputs []Value, ops ...Op) []int {
	var found []int
	for _, v := range Schedule(outputs...) {
		if slices.Contains(ops, v.Op()) {
			found = append(found, v.Index())
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// Rewrite rebuilds v from the leaves up. Each node, with its arguments already rewritten, becomes what replace
// returns for it. Constants fold on the way, so replacing every leaf by a constant evaluates the program.
func (v Value) Rewrite(replace func(Value) Value) Value {
	rewritten := map[Value]Value{}
	for _, old := range Schedule(v) {
		args := make([]Value, len(old.Args()))
		for i, arg := range old.Args() {
			args[i] = rewritten[arg]
		}
		rewritten[old] = replace(old.withArgs(args))
	}
	return rewritten[v]
}

func (v Value) withArgs(args []Value) Value {
	switch {
	case slices.Equal(args, v.Args()):
		return v
	case v.Op() == OpGather:
		return Gather(v.Index(), v.Type(), args[0])
	case v.Op() == OpSelect:
		return args[0].Select(args[1], args[2])
	case v.Op() == OpPow:
		return args[0].Pow(args[1])
	}
	return apply(v.Op(), v.Type(), args...)
}

// Substitute returns v with input number i replaced by inputs[i], which must have its type.
func (v Value) Substitute(inputs ...Value) Value {
	return v.Rewrite(func(v Value) Value {
		if v.Op() != OpInput {
			return v
		}
		same(OpInput, v, inputs[v.Index()])
		return inputs[v.Index()]
	})
}

// AppendKey appends bytes that are the same for the same outputs, and differ for any others.
func AppendKey(key []byte, outputs ...Value) []byte {
	number := map[Value]uint64{}
	for i, v := range Schedule(outputs...) {
		number[v] = uint64(i + 1)
		key = encoding.AppendUvarint(append(key, byte(v.Op()), byte(v.Type())), v.node.bits)
		for _, arg := range v.Args() {
			key = encoding.AppendUvarint(key, number[arg])
		}
	}
	key = encoding.AppendUvarint(append(key, 0), uint64(len(outputs)))
	for _, v := range outputs {
		key = encoding.AppendUvarint(key, number[v])
	}
	return key
}
