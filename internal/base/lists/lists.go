// Package lists has what package slices lacks.
package lists

// Map returns f of each element, in order. The result is never nil.
func Map[From, To any](list []From, f func(From) To) []To {
	mapped := make([]To, len(list))
	for i, element := range list {
		mapped[i] = f(element)
	}
	return mapped
}
