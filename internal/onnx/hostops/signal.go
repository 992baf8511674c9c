package hostops

import (
	"math"
	"math/cmplx"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/tensor"
)

// DFT writes the leading bins of a discrete Fourier transform of length n along an axis, as many as dst has room
// for. The signal is cut or padded to n. The last dimension holds the real part and, in dst or if it is 2 long,
// the imaginary part.
func DFT(dst, src *tensor.Tensor, axis, n int, inverse bool) error {
	dims := src.Dims()
	parts := dims[len(dims)-1]
	if parts != 1 && parts != 2 || n < 1 {
		return errs.Invalid("cannot transform dims %v with length %d: the last dim must be 1 or 2", dims, n)
	}
	const tableBytes = 4 * 16 // for each point: the roots, the signal, the spectrum and the parts
	if err := hostmem.Check(min(n, 1<<48) * tableBytes); err != nil {
		return err
	}
	outer, length, inner := split(dims[:len(dims)-1], axis)
	turn, scale := -2*math.Pi/float64(n), 1.0
	if inverse {
		turn, scale = -turn, 1/float64(n)
	}
	roots, signal, spectrum := make([]complex128, n), make([]complex128, n), make([]complex128, n)
	for i := range roots {
		roots[i] = cmplx.Rect(1, turn*float64(i))
	}
	in, out, bins := load[float64](src), make([]float64, dst.Len()), dst.Dims()[axis]
	for line := range outer * inner {
		o, i := line/inner, line%inner
		for j := range min(n, length) {
			var sample [2]float64
			copy(sample[:parts], in[((o*length+j)*inner+i)*parts:])
			signal[j] = complex(sample[0], sample[1])
		}
		fft(spectrum, signal, roots)
		for j, z := range spectrum[:bins] {
			at := ((o*bins+j)*inner + i) * 2
			out[at], out[at+1] = real(z)*scale, imag(z)*scale
		}
	}
	store(dst, out)
	return nil
}

// fft transforms len(dst) evenly spaced elements of src, splitting the length by its smallest prime factor.
func fft(dst, src, roots []complex128) {
	n := len(dst)
	if n == 1 {
		dst[0] = src[0]
		return
	}
	radix := 2
	for n%radix != 0 {
		radix++
	}
	m, stride := n/radix, len(roots)/n
	for r := range radix {
		fft(dst[r*m:][:m], src[r*stride:], roots)
	}
	parts := make([]complex128, 0, 8)
	for k := range m {
		parts = parts[:0]
		for r := range radix {
			parts = append(parts, dst[r*m+k])
		}
		for bin := k; bin < n; bin += m {
			dst[bin] = 0
			for r, part := range parts {
				dst[bin] += part * roots[r*bin%n*stride]
			}
		}
	}
}

// MelWeights writes a column for each of the triangular filters that divide a range of frequencies on the mel scale.
func MelWeights(dst *tensor.Tensor, dftLength int, sampleRate, lowHertz, highHertz float64) error {
	if !(0 <= lowHertz && lowHertz <= highHertz && highHertz <= sampleRate/2 && 0 < sampleRate && sampleRate < maxCoordinate) {
		return errs.Invalid("%g to %g Hz is no range of frequencies at a sample rate of %g", lowHertz, highHertz, sampleRate)
	}
	rows, filters := dst.Dims()[0], dst.Dims()[1]
	mel := func(hertz float64) float64 { return 2595 * math.Log10(1+hertz/700) }
	edge := func(i int) int {
		m := mel(lowHertz) + float64(i)*(mel(highHertz)-mel(lowHertz))/float64(filters+2)
		return min(int(float64(dftLength+1)*700*(math.Pow(10, m/2595)-1)/sampleRate), rows-1)
	}
	weights := make([]float64, dst.Len())
	for f := range filters {
		left, peak, right := edge(f), edge(f+1), edge(f+2)
		for row := left; row < peak; row++ {
			weights[row*filters+f] = float64(row-left) / float64(peak-left)
		}
		weights[peak*filters+f] = 1
		for row := peak; row < right; row++ {
			weights[row*filters+f] = float64(right-row) / float64(right-peak)
		}
	}
	store(dst, weights)
	return nil
}
