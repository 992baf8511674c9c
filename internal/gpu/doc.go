// Package gpu is the OpenCL engine: memory, streams, events and transfers, and the building and launching of what the
// kernel generators write.
//
// Everything here may be closed in any order and while work is queued. What is not closed is when it is collected.
//
// It may import: tensor, internal/engine, internal/kernel, internal/base.
package gpu
