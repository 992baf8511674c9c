// Package cpu is the engine that runs on the host's processor. It turns a kernel into machine code, or into plain Go
// where it cannot, and spreads the work over threads.
//
// It may import: tensor, internal/engine, internal/kernel, internal/base.
package cpu
