// Package tensorcore generates the OpenCL kernels that use NVIDIA's tensor cores, through inline PTX.
//
// There are two tiers, which share every kernel and differ only in how they multiply: wgmma on Hopper, and mma.sync
// on sm_80 and later.
package tensorcore

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"regexp"
	"text/template"

	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
)

// Generators lists the tiers, the fastest first.
var Generators = []clgen.Generator{{Name: wgmma.name, Generate: wgmma.generate}, {Name: mma.name, Generate: mma.generate}}

//go:embed *.cl
var sources embed.FS

type tier struct {
	name            string
	minSM, maxSM    int
	templates       *template.Template
	patch           func(ptx []byte) []byte
	tiles, fp8Tiles []tile
	attentionTiles  []attentionTile
}

var (
	wgmma = &tier{"wgmma", 90, 90, parse("wgmma.cl"), enableHopper, wgmmaTiles, fp8Tiles, wgmmaAttentionTiles}
	mma   = &tier{"mma", 80, 1 << 30, parse("mma.cl"), nil, mmaTiles, nil, mmaAttentionTiles}
)

func parse(tierFile string) *template.Template {
	t := template.Must(template.ParseFS(sources, tierFile, "tile.cl", "contraction.cl", "attention.cl"))
	return template.Must(t.AddParseTree("tier", t.Tree))
}

var hopperTarget = regexp.MustCompile(`\.target sm_90\b`)

// enableHopper turns the PTX that the driver built for sm_90 into PTX for sm_90a: see HOPPER in wgmma.cl.
func enableHopper(ptx []byte) []byte {
	return hopperTarget.ReplaceAll(bytes.ReplaceAll(ptx, []byte("//sm_90a "), nil), []byte(".target sm_90a"))
}

func (t *tier) generate(r clgen.Request) (clgen.Dispatch, error) {
	switch {
	case r.Device.SM < t.minSM || r.Device.SM > t.maxSM:
		return clgen.Dispatch{}, fmt.Errorf("the device has no %s instruction", t.name)
	case !r.Aligned:
		return clgen.Dispatch{}, errors.New("the memory is not aligned to 16 bytes")
	}
	switch r.Kernel.(type) {
	case *kernel.Attention:
		return t.attention(r)
	case *kernel.Loop:
		return t.contraction(r)
	}
	return clgen.Dispatch{}, errors.New("the kernel multiplies nothing")
}

// launch runs a template. The registers are capped so that a multiprocessor holds the wanted work-groups.
func (t *tier) launch(b *clgen.Builder, entry string, data any, groups, items, occupancy int) (clgen.Launch, error) {
	launch, err := b.Launch(t.templates, entry, data, groups, items)
	if err == nil && b.Wide() {
		err = errors.New("the tensors need 64-bit indices")
	}
	launch.Program.LimitRegisters(clgen.Registers(items * occupancy))
	launch.Program.Patch = t.patch
	return launch, err
}
