// Package reference holds the independent witnesses of results. Package oracle defines each operation in float64,
// interpret evaluates a graph a node at a time, suite checks a primitive against the oracle, and compare judges
// numbers. They serve tests, `--check`, `godnn bench` and Graph.Reference, and never compute a model's results.
//
// It may import: op, tensor, internal/compiler, internal/lower, internal/kernel, internal/base.
package reference
