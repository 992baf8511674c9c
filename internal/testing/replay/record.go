package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/cli/zoo"
	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// target is an engine that leaves what it generates in a folder.
type target struct {
	name string
	open func(dir string) (*godnn.Engine, error)
}

func targets() (all []target) {
	for _, isa := range isas.All() {
		if isa == vec.Portable || isas.Best(isa) != isa {
			continue
		}
		all = append(all, target{isa.String(), func(dir string) (*godnn.Engine, error) {
			vec.Forget()
			if err := os.Setenv(vec.DumpVariable, dir); err != nil {
				return nil, err
			}
			return godnn.Open("cpu", godnn.WithMaxCPUISA(isa.String()), godnn.WithThreads(2))
		}})
	}
	return append(all, deviceTargets()...)
}

// record fills a folder for each target and problem.
func record(root string) error {
	run := func(problem string, generate func(*godnn.Engine) error) error {
		for _, t := range targets() {
			if !only.MatchString(t.name + "/" + problem) {
				continue
			}
			dir := filepath.Join(root, t.name, problem)
			if err := errors.Join(os.MkdirAll(dir, 0o777), os.Unsetenv(vec.DumpVariable)); err != nil {
				return err
			}
			engine, err := t.open(dir)
			if err != nil {
				return err
			}
			if err := errors.Join(generate(engine), engine.Close()); err != nil {
				return fmt.Errorf("%s on %s: %w", problem, t.name, err)
			}
		}
		return nil
	}
	for _, c := range conformance.Cases() {
		if err := run(c.Name, func(e *godnn.Engine) error { _, err := e.Compile(c.Op); return err }); err != nil {
			return err
		}
	}
	for _, name := range zoo.Names() {
		g := sync.OnceValue(func() *graph.Graph { return zoo.Build(name) })
		for _, mode := range []op.FPMath{op.Strict, op.F16} {
			if err := run(fmt.Sprintf("%s/%v", name, mode), func(e *godnn.Engine) error { return plan(e, g(), mode) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func plan(engine *godnn.Engine, g *graph.Graph, mode op.FPMath) error {
	compiled, err := g.Compile(context.Background(), engine, graph.WithFPMath(mode))
	if err != nil {
		return err
	}
	defer compiled.Close()
	var descs []tensor.Desc
	for _, port := range g.Inputs() {
		dims := make([]int, port.Value.Rank())
		for i, d := range port.Value.Dims() {
			if dims[i], err = d.Eval(zoo.Sizes()); err != nil {
				return err
			}
		}
		descs = append(descs, tensor.Dense(port.Value.DType(), dims...))
	}
	_, err = compiled.Plan(descs, nil)
	return err
}
