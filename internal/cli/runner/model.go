// Package runner does the work of the commands that run and inspect a model: an ONNX file, or a built-in network.
package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/cli/zoo"
	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/internal/onnx/translate"
	"github.com/godnn/godnn/tensor"
)

// Model is a model that has been read, but not compiled.
type Model struct {
	Inputs, Outputs []translate.Port
	// Operators counts the nodes of an ONNX model by operator.
	Operators map[string]int

	file    *pb.Model
	builtIn *graph.Graph
}

// Open returns the built-in network of the given name, or else reads the file.
func Open(name string) (*Model, error) {
	m := &Model{builtIn: zoo.Build(name)}
	if m.builtIn != nil {
		m.Inputs, m.Outputs = portsOf(m.builtIn.Inputs()), portsOf(m.builtIn.Outputs())
		return m, m.builtIn.Err()
	}
	var err error
	m.file, err = pb.Open(name)
	if absent, ok := errors.AsType[*fs.PathError](err); ok && absent.Path == name && errors.Is(err, fs.ErrNotExist) &&
		!strings.ContainsAny(name, `./\`) {
		return nil, fmt.Errorf("%w (the built-in networks are %s)", err, strings.Join(zoo.Names(), ", "))
	} else if err != nil {
		return nil, err
	}
	m.Inputs, m.Outputs = translate.Ports(m.file.Graph, false)
	m.Operators = map[string]int{}
	m.file.Graph.Walk(func(n *pb.Node) { m.Operators[n.Operator()]++ })
	return m, nil
}

func portsOf(ports []graph.Port) []translate.Port {
	converted := make([]translate.Port, len(ports))
	for i, p := range ports {
		converted[i] = translate.Port{Name: p.Name, DType: p.Value.DType(), Dims: p.Value.Dims()}
	}
	return converted
}

// IsBuiltIn reports whether the model is a built-in network, whose weights are seeded.
func (m *Model) IsBuiltIn() bool { return m.Operators == nil }

// Close lets go of the model's weights. Programs that were compiled from it stay usable.
func (m *Model) Close() error {
	file := m.file
	if m.file, m.builtIn = nil, nil; file == nil {
		return nil
	}
	return file.Close()
}

// Program is a compiled model.
type Program interface {
	Run(ctx context.Context, call translate.Call) ([]translate.Datum, error)
	Close() error
}

// Compile compiles the model for an engine. A memory limit of zero is none.
func (m *Model) Compile(ctx context.Context, engine *godnn.Engine, memoryLimit int, options ...graph.Option) (Program, error) {
	if !m.IsBuiltIn() {
		return translate.New(ctx, m.file, translate.Config{Engine: engine, Options: options, MemoryLimit: memoryLimit})
	}
	compiled, err := m.builtIn.Compile(ctx, engine, append(slices.Clip(options), graph.WithMemoryLimit(memoryLimit))...)
	return graphProgram{compiled}, err
}

// Reference computes the outputs without rewrites or kernels.
func (m *Model) Reference(ctx context.Context, inputs []*tensor.Tensor) (outputs []*tensor.Tensor, err error) {
	if m.IsBuiltIn() {
		return m.builtIn.Reference(ctx, inputs, nil)
	}
	program, err := translate.New(ctx, m.file, translate.Config{Reference: true})
	if err != nil {
		return nil, err
	}
	results, err := program.Run(ctx, translate.Call{Inputs: onHost(inputs)})
	for _, d := range results {
		outputs = append(outputs, d.Tensor)
	}
	return outputs, errors.Join(err, program.Close())
}

func onHost(tensors []*tensor.Tensor) []translate.Datum {
	data := make([]translate.Datum, len(tensors))
	for i, t := range tensors {
		data[i].Tensor = t
	}
	return data
}

// graphProgram is a Program for calls whose inputs and outputs are all in the engine's memory.
type graphProgram struct{ *graph.Compiled }

func (p graphProgram) Run(ctx context.Context, call translate.Call) ([]translate.Datum, error) {
	var descs []tensor.Desc
	var in, out []*godnn.Memory
	for _, d := range call.Inputs {
		descs, in = append(descs, d.Memory.Desc()), append(in, d.Memory)
	}
	plan, err := p.Plan(descs, nil)
	if err == nil && call.Admit != nil {
		err = call.Admit(plan)
	}
	if err != nil {
		return nil, err
	}
	var results []translate.Datum
	for i, desc := range plan.Outputs() {
		d, err := call.Place(i, desc)
		if err != nil {
			return nil, err
		}
		results, out = append(results, d), append(out, d.Memory)
	}
	if call.Steps == nil {
		return results, plan.Run(ctx, in, out)
	}
	*call.Steps, err = plan.Profile(ctx, in, out)
	return results, err
}
