package cl

import (
	"slices"
	"strings"
	"unsafe"
)

// A query reads properties of one object. After a failure it returns zero values and keeps the first error.
type query struct {
	driver   *driver
	function function
	subject  []uintptr
	err      error
}

//go:uintptrescapes
func (q *query) read(args ...uintptr) {
	if q.err == nil {
		_, q.err = q.driver.invoke(q.function, slices.Concat(q.subject, args))
	}
}

func value[T any](q *query, name uintptr) T {
	var v T
	q.read(name, unsafe.Sizeof(v), uintptr(unsafe.Pointer(&v)), 0)
	return v
}

func list[T any](q *query, name uintptr) []T {
	var size uintptr
	q.read(name, 0, 0, uintptr(unsafe.Pointer(&size)))
	var element T
	values := make([]T, size/unsafe.Sizeof(element))
	if len(values) > 0 {
		q.read(name, size, uintptr(unsafe.Pointer(&values[0])), 0)
	}
	return values
}

func (q *query) text(name uintptr) string {
	s, _, _ := strings.Cut(string(list[byte](q, name)), "\x00")
	return strings.TrimSpace(s)
}

func (q *query) uint32(name uintptr) int { return int(value[uint32](q, name)) }

// uint64 reads a cl_ulong, a bit field or a size_t.
func (q *query) uint64(name uintptr) int64 { return value[int64](q, name) }

func (q *query) handle(name uintptr) uintptr { return value[uintptr](q, name) }
