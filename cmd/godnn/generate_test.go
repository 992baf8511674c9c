package main

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

func folderOf(t *testing.T, files map[string][]byte) string {
	t.Helper()
	folder := t.TempDir()
	for name, data := range files {
		testenv.Check(t, os.WriteFile(filepath.Join(folder, name), data, 0o600))
	}
	return folder
}

func TestGenerate(t *testing.T) {
	encoder := new(onnxtest.Graph).Input("input_ids", tensor.S64, "batch", "tokens").
		Const("words", onnxtest.Random(1, 1, onnxtest.DecoderVocabulary, onnxtest.DecoderWidth)).
		Node("last_hidden_state", "Gather", "words input_ids").Output("last_hidden_state").Model(17)
	bare := folderOf(t, map[string][]byte{"any.onnx": onnxtest.Decoder(onnxtest.GroupQueryCache, 1, 16)})
	merged := onnxtest.Decoder(onnxtest.MergedCache, 1, 16)
	for _, model := range []string{
		filepath.Join(bare, "any.onnx"),
		folderOf(t, map[string][]byte{"decoder_model_merged.onnx": merged, "encoder_model.onnx": encoder}),
	} {
		ids := func(count, seed string) []int64 {
			stdout, stderr, status := runGodnn(t, "generate", model, "--engine=cpu", "--json", "--prompt-tokens=9",
				"--max-tokens", count, "--seed", seed)
			if status != 0 {
				t.Fatalf("status %d: %s", status, stderr)
			}
			var r generateReport
			var fields map[string]any
			testenv.Check(t, json.Unmarshal([]byte(stdout), &r), json.Unmarshal([]byte(stdout), &fields))
			const want = "decode_tokens_per_s finish_reason ids load_ms prefill_tokens_per_s prompt_tokens text"
			if strings.Join(slices.Sorted(maps.Keys(fields)), " ") != want || r.PromptTokens != 9 || r.FinishReason != "length" ||
				r.Prefill <= 0 || r.Decode <= 0 {
				t.Errorf("got %s", stdout)
			}
			return r.IDs
		}
		if short, long, other := ids("3", "1"), ids("8", "1"), ids("8", "2"); len(long) != 8 || !slices.Equal(short, long[:3]) ||
			slices.Equal(long, other) {
			t.Errorf("%s: got %v and %v from one seed, and %v from another", model, short, long, other)
		}
	}

	for args, want := range map[string]string{
		bare + "/any.onnx --prompt-tokens=9 --max-tokens=9": "need 17 positions, past the context length of 16",
		bare + "/any.onnx":          "--prompt-tokens",
		bare + " --prompt-tokens=1": "holds none of",
		folderOf(t, map[string][]byte{"model.onnx": merged}) + " --prompt-tokens=1":  "needs its encoder",
		folderOf(t, map[string][]byte{"model.onnx": encoder}) + " --prompt-tokens=1": "is not a decoder",
	} {
		_, stderr, status := runGodnn(t, strings.Fields("generate --engine=cpu "+args)...)
		if status == 0 || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, stderr %q; want %q", args, status, stderr, want)
		}
	}
}
