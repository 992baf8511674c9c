package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

type embedder struct {
	tokenize func(text string) ([]int, error)
	model    *onnx.Model
	pooling  pooling
}

// pooling is the file 1_Pooling/config.json. Without it, tokens are averaged.
type pooling struct {
	FirstToken bool `json:"pooling_mode_cls_token"`
}

func openEmbedder(folder string, maxTokens int) (e *embedder, err error) {
	e = new(embedder)
	if e.tokenize, err = openTokenizer(filepath.Join(folder, "tokenizer.json"), maxTokens); err != nil {
		return nil, err
	}
	config, err := os.ReadFile(filepath.Join(folder, "1_Pooling", "config.json"))
	if err == nil {
		err = json.Unmarshal(config, &e.pooling)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("1_Pooling/config.json: %w", err)
	}
	if e.model, err = onnx.Open(filepath.Join(folder, "model.onnx")); errors.Is(err, fs.ErrNotExist) {
		e.model, err = onnx.Open(filepath.Join(folder, "onnx", "model.onnx"))
	}
	return e, err
}

// embed returns a vector of length 1 for each text.
func (e *embedder) embed(ctx context.Context, texts []string) ([][]float32, error) {
	sentences := make([][]int, len(texts))
	for i, text := range texts {
		ids, err := e.tokenize(text)
		if err != nil {
			return nil, fmt.Errorf("tokenizing %q: %w", text, err)
		}
		sentences[i] = ids
	}
	inputs, err := e.pad(sentences)
	if err != nil {
		return nil, err
	}
	outputs, err := e.model.Run(ctx, inputs)
	if err != nil {
		return nil, err
	}
	hidden := outputs[e.model.Outputs()[0].Name]
	if len(hidden.Dims()) != 3 {
		return nil, fmt.Errorf("the model gives %v, not a state for each token", hidden)
	}
	vectors := make([][]float32, len(texts))
	for i, ids := range sentences {
		vectors[i] = e.pool(hidden, i, len(ids))
	}
	return vectors, nil
}

// pad lays sentences out as the model's inputs, with a mask that hides the padding.
func (e *embedder) pad(sentences [][]int) (onnx.Tensors, error) {
	length := 1
	for _, ids := range sentences {
		length = max(length, len(ids))
	}
	inputs := onnx.Tensors{}
	for _, port := range e.model.Inputs() {
		input, err := tensor.New(port.DType, len(sentences), length)
		if err != nil {
			return nil, err
		}
		for row, ids := range sentences {
			for column, id := range ids {
				switch at := row*length + column; port.Name {
				case "input_ids":
					input.Set(at, float64(id))
				case "attention_mask":
					input.Set(at, 1)
				case "token_type_ids":
				default:
					return nil, fmt.Errorf("the model has an input %q, which is not a sentence encoder's", port.Name)
				}
			}
		}
		inputs[port.Name] = input
	}
	return inputs, nil
}

// pool sums the states of a row's real tokens, and scales the sum to length 1.
func (e *embedder) pool(hidden *tensor.Tensor, row, tokens int) []float32 {
	if e.pooling.FirstToken {
		tokens = 1
	}
	length, width := hidden.Dims()[1], hidden.Dims()[2]
	sums, squares := make([]float64, width), 0.0
	for i := range tokens * width {
		sums[i%width] += hidden.At(row*length*width + i)
	}
	for _, sum := range sums {
		squares += sum * sum
	}
	vector := make([]float32, width)
	for i, sum := range sums {
		vector[i] = float32(sum / max(math.Sqrt(squares), 1e-12))
	}
	return vector
}
