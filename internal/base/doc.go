// Package base holds small packages that know nothing of deep learning: errors (errs), sizes (ints, formula), slices
// (lists), interning (intern), options (option), the host's memory (hostmem), and files that appear whole (atomicfile).
//
// It may import: nothing.
package base
