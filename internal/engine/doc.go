// Package engine is what an engine, a stream, memory and a primitive are, on any device. Package backend has the
// interfaces that a device implements, primitive compiles and caches operations, and verbose writes the log.
//
// It may import: op, tensor, internal/lower, internal/kernel, internal/base.
package engine
