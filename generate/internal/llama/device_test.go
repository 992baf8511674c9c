package llama

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/godnn/godnn/generate/internal/decoder"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/safetensors"
	"github.com/godnn/godnn/internal/testing/llamatest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// referenceLogits returns what the reference makes of some tokens, with the same rounding of weights and activations.
func referenceLogits(t *testing.T, config *Config, file []byte, quantized tensor.DType, tokens []int) *tensor.Tensor {
	n := network{Config: config, cacheType: tensor.F32, quantized: quantized}
	n.weights = weights{Graph: new(graph.Graph), unused: testenv.Must(safetensors.Read(bytes.NewReader(file), int64(len(file))))}
	testenv.Check(t, n.build())
	ids, turns := testenv.Must(tensor.New(tensor.S32, len(tokens))), make([]float32, len(tokens)*2*config.HeadSize)
	for i, token := range tokens {
		ids.Set(i, float64(token))
	}
	config.rope.fillTurns(turns, config.rope.frequencies(1), 0)
	inputs := []*tensor.Tensor{
		ids, testenv.Must(tensor.FromSlice(turns, len(tokens), 2, config.HeadSize)), testenv.Must(tensor.New(tensor.S32, 1)),
	}
	for range 2 * config.Layers {
		inputs = append(inputs, testenv.Must(tensor.New(tensor.F32, 1, *config.KeyHeads, len(tokens), config.HeadSize)))
	}
	return vector(testenv.Must(tensor.Slice[float32](testenv.Must(n.Reference(t.Context(), inputs, nil))[0])))
}

// The model is so small that no activation lies near enough to a tie to be rounded another way.
func TestTokensOnADevice(t *testing.T) {
	testenv.Long(t)
	engine, tokens := openEngine(t, testenv.OpenCLEngine()), someTokens(20)
	for _, quantized := range []tensor.DType{0, tensor.S8, tensor.S4} {
		t.Run(fmt.Sprint(quantized), func(t *testing.T) {
			m := testenv.Must(open(t, llamatest.Weights(), Options{Engine: engine, Weights: quantized}))
			c := testenv.Must(m.NewCache(t.Context(), nil)).(*cache)
			defer c.Close()
			var plan *graph.Plan
			for i := range tokens {
				got := vector(testenv.Must(c.Append(t.Context(), tokens[i:i+1])))
				want := referenceLogits(t, m.config, llamatest.Safetensors(llamatest.Weights()), quantized, tokens[:i+1])
				if err := compare.Tensors(got, want, compare.Network(3e-5)); err != nil {
					t.Fatalf("after %d tokens: %v", i+1, err)
				}
				if plan != nil && plan != c.plan {
					t.Errorf("token %d has a plan of its own", i)
				}
				plan = c.plan
			}
			// The copies of the caches are skipped, since those are updated in place.
			launched := slices.DeleteFunc(plan.Steps(), func(s graph.Step) bool { return s.Hoisted || s.Op == "copy" })
			if most := 6*m.config.Layers + 2; len(launched) > most {
				t.Errorf("a token takes more than %d steps: %v", most, launched)
			}
		})
	}
}

func TestShortlistOnADevice(t *testing.T) {
	testenv.Long(t)
	const vocabulary = 40001 // more blocks than bf16 can number
	engine, weights := openEngine(t, testenv.OpenCLEngine()), llamatest.Weights()
	for _, name := range []string{"model.embed_tokens.weight", "lm_head.weight"} {
		weights[name] = seeded(name, tensor.F32, []int{vocabulary, llamatest.Width})
	}
	for _, o := range []Options{{}, {FPMath: op.BF16}, {FPMath: op.F16, Weights: tensor.S4}} {
		t.Run(o.FPMath.String(), func(t *testing.T) {
			o.Engine, o.Capacity = engine, 4
			checkShortlists(t, testenv.Must(open(t, weights, o, fmt.Sprintf(`"vocab_size": %d`, vocabulary))))
		})
	}
}

func checkShortlists(t *testing.T, m *Model) {
	d := decoder.New(m, decoder.Options{Engine: m.engine})
	whole, listed := d.NewSequence(nil), d.NewSequence(nil)
	defer whole.Close()
	defer listed.Close()
	for _, token := range someTokens(7) { // the cache grows meanwhile
		want, blocks := testenv.Must(whole.Append(t.Context(), []int{token})), 0
		got := testenv.Must(listed.AppendFor(t.Context(), []int{token}, func(list decoder.Shortlist) bool {
			others := slices.Clone(want)
			for _, start := range list.Starts {
				end := min(start+decoder.BlockLength, len(want))
				if !slices.Equal(list.Logits[start:end], want[start:end]) {
					t.Errorf("the block at %d has other logits", start)
				}
				copy(others[start:end], slices.Repeat([]float32{list.Bound}, end-start))
			}
			if blocks = len(list.Starts); slices.Max(others) > list.Bound {
				t.Errorf("a logit of %v is left out of %d blocks, whose bound is %v", slices.Max(others), blocks, list.Bound)
			}
			return false
		}))
		if blocks != decoder.ShortlistBlocks || !slices.Equal(got, want) {
			t.Errorf("after a shortlist of %d blocks, the logits are equal: %t", blocks, slices.Equal(got, want))
		}
	}
	if outputs := testenv.Must(m.NewCache(t.Context(), nil)).(*cache).outputs; len(outputs) != 2 {
		t.Error("the model does not make its own shortlist")
	}
}
