// Package lower turns an operation into kernels. It is the one place that knows both, and serves every engine.
//
// It may import: op, tensor, internal/kernel, internal/base.
package lower
