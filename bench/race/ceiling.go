//go:build linux && amd64

package main

import (
	"bytes"
	"sync"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/godnn/godnn/internal/cli/bench"
)

// A ceiling gives the least time that the hardware allows for a problem. It is measured next to each problem,
// because the speed of a shared machine drifts.
type ceiling struct {
	name    string
	seconds func(e entry, threads int, isa string) float64
}

var (
	fmaPeak   = &ceiling{"FMA peak", fmaSeconds}
	bandwidth = &ceiling{"a copy's bandwidth", copySeconds}
	roofline  = &ceiling{"the lower of FMA peak and bandwidth", func(e entry, threads int, isa string) float64 {
		return max(fmaSeconds(e, threads, isa), copySeconds(e, threads, isa))
	}}
)

// fma256 and fma512 issue 12 independent multiply-adds per round.
func fma256(rounds int)
func fma512(rounds int)

func cpuName() string { return cpuid.CPU.BrandName }

func hasAVX512() bool { return cpuid.CPU.Has(cpuid.AVX512F) }

func hasVNNI() bool { return cpuid.CPU.AnyOf(cpuid.AVX512VNNI, cpuid.AVXVNNI) }

func fmaSeconds(e entry, threads int, isa string) float64 {
	const rounds = 50_000
	loop, lanes := fma256, 8
	if hasAVX512() && isa == "" {
		loop, lanes = fma512, 16
	}
	perCall := timeTogether(threads, func() func() { return func() { loop(rounds) } })
	return e.flops / float64(threads*rounds*12*lanes*2) * perCall
}

// copySeconds times a copy that moves as many bytes as the problem, and so meets the same level of cache.
func copySeconds(e entry, threads int, _ string) float64 {
	return timeTogether(threads, func() func() {
		size := e.bytes / 2 / threads
		from, to := bytes.Repeat([]byte{1}, size), make([]byte, size)
		return func() {
			const piece = 64 << 10 // a larger copy would bypass the cache
			for at := 0; at < size; at += piece {
				copy(to[at:min(at+piece, size)], from[at:])
			}
		}
	})
}

// timeTogether repeats work on all threads at once, and returns its median time.
func timeTogether(threads int, prepare func() func()) float64 {
	var ready, done sync.WaitGroup
	ready.Add(threads)
	times := make([]float64, threads)
	for i := range times {
		done.Go(func() {
			work := prepare()
			work()
			ready.Done()
			ready.Wait()
			times[i], _ = takeTurn(func() error { work(); return nil }, 10*time.Millisecond)
		})
	}
	done.Wait()
	return bench.Median(times)
}
