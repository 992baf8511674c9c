package onnx_test

import (
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
)

func exported(b *testing.B, name string) string {
	return testenv.Path(b, "GODNN_TEST_MODELS", "run bench/export.py", name, "model.onnx")
}

func openExported(b *testing.B, name string) *onnx.Model {
	model, err := onnx.Open(exported(b, name))
	if err != nil {
		b.Fatal(err)
	}
	return model
}

// residentBytes is zero on systems other than Linux.
func residentBytes() float64 {
	debug.FreeOSMemory()
	status, _ := os.ReadFile("/proc/self/status")
	kilobytes := 0
	if match := regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status); match != nil {
		kilobytes, _ = strconv.Atoi(string(match[1]))
	}
	return 1024 * float64(kilobytes)
}

// BenchmarkOpen also reports the memory that a model keeps resident, over the size of its file.
func BenchmarkOpen(b *testing.B) {
	for _, name := range []string{"minilm", "minilm-int8", "resnet50", "bert-base", "gpt2"} {
		for _, name := range []string{name + "-torchscript", name + "-dynamo"} {
			b.Run(name, func(b *testing.B) {
				file, err := os.Stat(exported(b, name))
				if err != nil {
					b.Fatal(err)
				}
				before, model := residentBytes(), openExported(b, name)
				kept := residentBytes() - before
				for b.Loop() {
					_ = model.Close()
					model = openExported(b, name)
				}
				_ = model.Close()
				b.ReportMetric(kept/float64(file.Size()), "resident/file")
			})
		}
	}
}

// BenchmarkOpenDeep shows how the time to open grows with the nodes. BERT has about as many as 50 layers do.
func BenchmarkOpenDeep(b *testing.B) {
	for _, layers := range []int{50, 500} {
		data := onnxtest.Transformer(layers)
		b.Run("layers="+strconv.Itoa(layers), func(b *testing.B) {
			for b.Loop() {
				_ = open(b, data).Close()
			}
		})
	}
}

// BenchmarkNewLength reports the time of MiniLM's first call at a length, over that of its second.
func BenchmarkNewLength(b *testing.B) {
	for _, name := range []string{"minilm-torchscript", "minilm-dynamo", "minilm-int8-torchscript"} {
		b.Run(name, func(b *testing.B) {
			model := openExported(b, name)
			defer func() { _ = model.Close() }()
			call := func(length int) float64 {
				ones := onnxtest.Of(slices.Repeat([]int64{1}, length), 1, length)
				inputs := onnx.Tensors{"input_ids": onnxtest.Tokens(1, length), "attention_mask": ones, "token_type_ids": ones}
				start := time.Now()
				if _, err := model.Run(b.Context(), inputs); err != nil {
					b.Fatal(err)
				}
				return time.Since(start).Seconds()
			}
			call(128)
			var ratios, extra []float64
			for b.Loop() {
				length := 8 + len(ratios)*37%120
				first, second := call(length), call(length)
				ratios, extra = append(ratios, first/second), append(extra, first-second)
			}
			slices.Sort(ratios)
			slices.Sort(extra)
			b.ReportMetric(ratios[len(ratios)/2], "median-first/warm")
			b.ReportMetric(1e3*extra[len(extra)/2], "median-extra-ms")
		})
	}
}
