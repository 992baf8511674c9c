package expr

import (
	encoding "encoding/binary"
	"slices"
	"sync"
)

// Schedule lists the outputs and all that they depend on, each once and after its arguments. It skips zero Values.
func Schedule(outputs ...Value) []Value {
	l := scheduled(outputs)
	defer l.release()
	return slices.Clone(l.order)
}

// Contains reports whether the outputs or anything that they depend on has an operation.
func Contains(op Op, outputs ...Value) bool {
	l := scheduled(outputs)
	defer l.release()
	return slices.ContainsFunc(l.order, func(v Value) bool { return v.Op() == op })
}

var lists = sync.Pool{New: func() any { return new(list) }}

// scheduled returns the list of Schedule, to be released after use.
func scheduled(outputs []Value) *list {
	l := lists.Get().(*list)
	l.visit(outputs)
	return l
}

func (l *list) release() {
	l.clear()
	lists.Put(l)
}

func (l *list) visit(values []Value) {
	for _, v := range values {
		if !v.IsZero() && l.place(v) < 0 {
			l.visit(v.Args())
			l.add(v)
		}
	}
}

// Inputs returns the numbers of the inputs that the outputs load or gather from, in rising order.
func Inputs(outputs ...Value) []int { return indices(outputs, OpInput, OpGather) }

// Folds returns the numbers of the folds that the outputs use, in rising order.
func Folds(outputs ...Value) []int { return indices(outputs, OpFold) }

func indices(outputs []Value, ops ...Op) []int {
	l := scheduled(outputs)
	defer l.release()
	var found []int
	for _, v := range l.order {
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
	r := Rewriter{Replace: replace}
	return r.Rewrite(v)
}

// Rewriter is [Value.Rewrite] for several programs. What they have in common is replaced once.
type Rewriter struct {
	Replace func(Value) Value
	done    Map[Value]
}

// Rewrite rebuilds one program.
func (r *Rewriter) Rewrite(v Value) Value {
	rewritten, ok := r.done.Get(v)
	if ok || v.IsZero() {
		return rewritten
	}
	var args [3]Value
	for i, arg := range v.Args() {
		args[i] = r.Rewrite(arg)
	}
	// A node can simplify to one of its arguments, such as a choice whose condition is known. That has had its turn.
	rewritten = v.withArgs(args[:len(v.Args())])
	if !slices.Contains(args[:], rewritten) {
		rewritten = r.Replace(rewritten)
	}
	r.done.Add(v, rewritten)
	return rewritten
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
	l := scheduled(outputs)
	defer l.release()
	for _, v := range l.order {
		key = encoding.AppendUvarint(append(key, byte(v.Op()), byte(v.Type())), v.node.bits)
		for _, arg := range v.Args() {
			key = encoding.AppendUvarint(key, uint64(l.place(arg)+1))
		}
	}
	key = encoding.AppendUvarint(append(key, 0), uint64(len(outputs)))
	for _, v := range outputs {
		key = encoding.AppendUvarint(key, uint64(l.place(v)+1))
	}
	return key
}
