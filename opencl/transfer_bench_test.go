package opencl_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

// race times godnn and a baseline by turns, and reports the medians of both speeds and of their ratio.
func race(b *testing.B, size int, ours, baseline func() error) {
	speed := func(transfer func() error) float64 {
		start := time.Now()
		check(b, transfer())
		return float64(size) / float64(time.Since(start))
	}
	speed(ours)
	speed(baseline)
	samples := map[string][]float64{}
	for b.Loop() {
		x, y := speed(ours), speed(baseline)
		for unit, value := range map[string]float64{"GB/s": x, "baseline-GB/s": y, "ratio": x / y} {
			samples[unit] = append(samples[unit], value)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range samples {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
	}
}

// BenchmarkTransfer compares a reorder between host and device with the driver's blocking call on the same memory.
// From pinned memory, that call runs at the speed of the link.
func BenchmarkTransfer(b *testing.B) {
	engine, stream, context := adopt(b)
	queue, block := must(context.NewQueue(0)), cl.Sync{Block: true}
	defer queue.Release()
	for _, c := range []struct {
		name string
		size int
	}{{"256MiB", 256 << 20}, {"16MiB", 16 << 20}, {"2MiB", 2 << 20}, {"600KiB", 600 << 10}, {"4KiB", 4 << 10}} {
		desc := bytesDesc(c.size)
		buffer := must(context.NewBuffer(cl.ReadWrite, int64(c.size)))
		onDevice := closing(b, must(opencl.WrapBuffer(engine, desc, opencl.Buffer(buffer.Handle()))))
		buffer.Release()
		slice, pinned := onHost(desc, bytes.Repeat([]byte{1}, c.size)), closing(b, must(engine.AllocPinned(desc)))
		for i, host := range []*godnn.Memory{slice, pinned} {
			name, mapping := c.name+[]string{"/slice", "/pinned"}[i], must(host.Map(godnn.ReadWrite))
			b.Run(name+"/up", func(b *testing.B) {
				race(b, c.size, reorder(stream, onDevice, host, 1), func() error {
					check(b, queue.Write(buffer, 0, mapping.Bytes(), block))
					return queue.Finish()
				})
			})
			b.Run(name+"/down", func(b *testing.B) {
				race(b, c.size, reorder(stream, host, onDevice, 1), func() error { return queue.Read(mapping.Bytes(), buffer, 0, block) })
			})
			check(b, mapping.Unmap())
		}
	}
}

// BenchmarkLayoutChange compares NCHW to NHWC on the device with the driver's copy. Speeds count bytes read and
// bytes written.
func BenchmarkLayoutChange(b *testing.B) {
	const burst = 10
	engine, stream := open(b)
	for _, t := range []tensor.DType{tensor.F32, tensor.F16} {
		nchw, nhwc := tensor.Dense(t, 64, 256, 56, 56), tensor.Tagged(t, "nhwc", 64, 256, 56, 56)
		src, dst := closing(b, must(engine.Alloc(nchw))), closing(b, must(engine.Alloc(nhwc)))
		check(b, stream.Fill(src, 1))
		b.Run(t.String(), func(b *testing.B) {
			race(b, burst*2*nchw.Size(), reorder(stream, dst, src, burst), reorder(stream, must(dst.View(nchw)), src, burst))
		})
	}
}

func reorder(stream *godnn.Stream, dst, src *godnn.Memory, times int) func() error {
	return func() error {
		for range times {
			if err := stream.Reorder(dst, src); err != nil {
				return err
			}
		}
		return stream.Wait(background)
	}
}
