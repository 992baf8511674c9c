// Package engine is what an engine, a stream, memory, an event and a primitive are, on any device. Package backend has
// the interfaces that a device implements, primitive compiles and caches operations, and verbose writes the log.
//
// The root package defines its handles as these types, as in "type Engine engine.Engine", and documents their methods.
// Any package of the module gets behind a handle by the conversion (*engine.Engine)(e). The types export no field,
// since the conversion would make that public.
//
// It may import: op, tensor, internal/lower, internal/kernel, internal/base.
package engine
