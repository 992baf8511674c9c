package main

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/tensor"
)

const tokenizerFile = `{
	"normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
	"pre_tokenizer": {"type": "BertPreTokenizer"},
	"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
		"max_input_chars_per_word": 100, "vocab": {"[UNK]": 0, "east": 1, "north": 2}}
}`

func TestPaddingDoesNotReachTheEmbedding(t *testing.T) {
	model := new(onnxtest.Graph).Input("input_ids", tensor.S64, "batch", "length").
		Const("table", onnxtest.Of([]float32{-9, -9, 3, 0, 0, 4}, 3, 2)).
		Node("hidden", "Gather", "table input_ids").Output("hidden").Model(17)
	folder := t.TempDir()
	for name, data := range map[string][]byte{"model.onnx": model, "tokenizer.json": []byte(tokenizerFile)} {
		if err := os.WriteFile(filepath.Join(folder, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	e, err := openEmbedder(folder, 3)
	if err != nil {
		t.Fatal(err)
	}
	defer e.model.Close()
	var out strings.Builder
	text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("Éast\r\neast north\nnorth north north east")
	if err := embedLines(t.Context(), e, strings.NewReader(text), &out, 2); err != nil {
		t.Fatal(err)
	}
	lines := json.NewDecoder(strings.NewReader(out.String()))
	for _, want := range [][2]float64{{1, 0}, {0.6, 0.8}, {0, 1}} {
		var got struct{ Embedding [2]float64 }
		if err := lines.Decode(&got); err != nil || math.Hypot(got.Embedding[0]-want[0], got.Embedding[1]-want[1]) > 1e-6 {
			t.Errorf("got %v (%v), want %v", got.Embedding, err, want)
		}
	}
}
