package main

import (
	"errors"
	"math"
	"math/big"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/godnn/godnn"
)

// engineFlags choose the engine of every command that runs something.
type engineFlags struct {
	engine  string
	threads int
}

func (f *engineFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.engine, "engine", "auto", "auto, cpu, gpu[:N] or ocl[:N]")
	flags.IntVar(&f.threads, "threads", 0, "threads of the CPU engine (default all)")
}

func (f *engineFlags) openEngine(options ...godnn.Option) (*godnn.Engine, error) {
	if f.threads < 0 {
		return nil, usageErrorf("--threads cannot be negative")
	}
	engine, err := godnn.Open(f.engine, append(options, godnn.WithThreads(f.threads))...)
	if errors.Is(err, godnn.ErrInvalid) {
		return nil, usageError{err}
	}
	return engine, err
}

// byteSize is a flag with a value such as "512MB" or "2GiB".
type byteSize int

func (b *byteSize) Type() string   { return "size" }
func (b *byteSize) String() string { return strconv.Itoa(int(*b)) }

func (b *byteSize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	*b = byteSize(min(bytes, math.MaxInt))
	return err
}

// factor is a flag with a value such as "0.5" or "1/255".
type factor float64

func (f *factor) Type() string   { return "number" }
func (f *factor) String() string { return strconv.FormatFloat(float64(*f), 'g', -1, 64) }

func (f *factor) Set(text string) error {
	var value float64
	if exact, ok := new(big.Rat).SetString(text); ok {
		value, _ = exact.Float64()
	}
	if value == 0 {
		return errors.New("want a number other than 0, such as 0.5 or 1/255")
	}
	*f = factor(value)
	return nil
}
