//go:build !amd64 && !arm64

package portable

func multiplyFloats(c, a, b matrix[float32], m, n, k int) { multiplyScalars(c, a, b, m, n, k) }
