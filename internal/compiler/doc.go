// Package compiler holds what lies behind the public package graph: ir is the immutable form of a graph, rewrite fuses
// it, and exec packs its constants, plans it for each shape and runs it.
//
// It may import: graph/dim, op, tensor, internal/cpu, internal/engine, internal/lower,
// internal/kernel, internal/base.
package compiler
