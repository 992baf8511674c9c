// Package opfield reaches the fields and operands that many operations have, whichever operation it is given.
package opfield

import (
	"reflect"

	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Has reports whether an operation's struct has a field.
func Has(o op.Op, name string) bool { return field(o, name).IsValid() }

// Get returns a field, or the zero value if the operation has none of that name and type.
func Get[T any](o op.Op, name string) (value T) {
	if f := field(o, name); f.IsValid() {
		value, _ = f.Interface().(T)
	}
	return value
}

// Post returns the post-operations, if the operation has any.
func Post(o op.Op) op.Post { return Get[op.Post](o, "Post") }

// With returns a copy of o with a field set, or o itself if it has none of that name and type.
func With[T any](o op.Op, name string, value T) op.Op {
	if f := field(o, name); !f.IsValid() || f.Type() != reflect.TypeFor[T]() {
		return o
	}
	original := reflect.Indirect(reflect.ValueOf(o))
	copied := reflect.New(original.Type()).Elem()
	copied.Set(original)
	copied.FieldByName(name).Set(reflect.ValueOf(value))
	return copied.Interface().(op.Op)
}

func field(o op.Op, name string) reflect.Value {
	return reflect.Indirect(reflect.ValueOf(o)).FieldByName(name)
}

// Desc returns the descriptor of an operand, or the zero Desc if the operation has no such operand.
func Desc(o op.Op, arg op.Arg) tensor.Desc {
	for _, operand := range op.Operands(o) {
		if operand.Arg == arg {
			return operand.Desc
		}
	}
	return tensor.Desc{}
}
