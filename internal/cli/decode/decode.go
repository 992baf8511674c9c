// Package decode steps through a language model that has no tokenizer, for the commands that time one.
package decode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

// Session is one sequence of tokens in a decoder.
type Session struct {
	State *onnx.State

	decoder, encoder *onnx.Model
	tokens           onnx.Port
	inputs, outputs  onnx.Tensors
}

const (
	logits        = "logits"
	encoded       = "encoder_hidden_states"
	encodedMask   = "encoder_attention_mask"
	encoderFile   = "encoder_model.onnx"
	encoderTokens = "input_ids"
)

// decoderFiles are the names that exporters give a decoder in a folder, the best first.
var decoderFiles = []string{"decoder_model_merged.onnx", "model.onnx", "onnx/decoder_model_merged.onnx", "onnx/model.onnx"}

func findDecoder(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return path, err
	}
	for _, name := range decoderFiles {
		if _, err := os.Stat(filepath.Join(path, name)); err == nil {
			return filepath.Join(path, name), nil
		}
	}
	return "", fmt.Errorf("the folder %s holds none of %q", path, decoderFiles)
}

// Open opens the decoder in a file or a folder, and its encoder if it needs one. The cache has room for capacity tokens.
func Open(path string, capacity int, options ...onnx.Option) (*Session, error) {
	s := &Session{inputs: onnx.Tensors{}, outputs: onnx.Tensors{}}
	if err := s.open(path, capacity, options); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Session) open(path string, capacity int, options []onnx.Option) (err error) {
	if path, err = findDecoder(path); err != nil {
		return err
	}
	if s.decoder, err = onnx.Open(path, options...); err != nil {
		return err
	}
	view, err := s.decoder.Select(logits)
	if err == nil {
		view, err = view.LastPosition(logits)
	}
	if err == nil {
		s.State, err = view.NewState(onnx.WithCapacity(capacity))
	}
	if err != nil {
		return fmt.Errorf("%s is not a decoder with a cache: %w", path, err)
	}
	for _, port := range s.State.Inputs() {
		switch {
		case port.Name == encoded:
			if s.encoder, err = onnx.Open(filepath.Join(filepath.Dir(path), encoderFile), options...); err != nil {
				return fmt.Errorf("the decoder needs its encoder: %w", err)
			}
		case port.Name == encodedMask:
		case port.DType.IsInt() && s.tokens.Name == "":
			s.tokens = port
		default:
			return fmt.Errorf("the decoder needs the input %q, beside its tokens", port.Name)
		}
	}
	if s.tokens.Name == "" {
		return fmt.Errorf("%s takes no tokens", path)
	}
	return nil
}

// Close releases the models.
func (s *Session) Close() error {
	return errors.Join(s.State.Close(), s.decoder.Close(), s.encoder.Close())
}

// Vocabulary returns the number of logits, or 0 if the model does not declare it.
func (s *Session) Vocabulary() (size int) {
	for _, port := range s.decoder.Outputs() {
		if port.Name == logits && len(port.Dims) > 0 {
			size, _ = port.Dims[len(port.Dims)-1].Const()
		}
	}
	return size
}

// EncodesText reports whether the model has an encoder that takes tokens.
func (s *Session) EncodesText() bool { return s.encoder != nil && hasInput(s.encoder, encoderTokens) }

func hasInput(model *onnx.Model, name string) bool {
	return slices.ContainsFunc(model.Inputs(), func(port onnx.Port) bool { return port.Name == name })
}

// Restart empties the sequence. It runs any encoder on some tokens, or on silence if that takes none.
func (s *Session) Restart(ctx context.Context, source []int64) (err error) {
	if err := s.State.Truncate(0); err != nil || s.encoder == nil {
		return err
	}
	inputs := onnx.Tensors{}
	for _, port := range s.encoder.Inputs() {
		switch port.Name {
		case encoderTokens:
			inputs[port.Name], err = row(port, source)
		case "attention_mask":
			inputs[port.Name], err = row(port, slices.Repeat([]int64{1}, len(source)))
		default:
			inputs[port.Name], err = zeros(port)
		}
		if err != nil {
			return fmt.Errorf("the encoder's input %q: %w", port.Name, err)
		}
	}
	outputs, err := s.encoder.Run(ctx, inputs)
	if err != nil {
		return fmt.Errorf("the encoder: %w", err)
	}
	s.inputs[encoded] = outputs["last_hidden_state"]
	if hasInput(s.decoder, encodedMask) {
		s.inputs[encodedMask] = inputs["attention_mask"]
	}
	return nil
}

// row returns a batch of one.
func row(port onnx.Port, ids []int64) (*tensor.Tensor, error) {
	t, err := tensor.FromSlice(ids, 1, len(ids))
	if err != nil || port.DType == tensor.S64 {
		return t, err
	}
	return t.Convert(port.DType)
}

// zeros returns a tensor with 1 for each dim that is not fixed.
func zeros(port onnx.Port) (*tensor.Tensor, error) {
	dims := make([]int, len(port.Dims))
	for axis, d := range port.Dims {
		size, _ := d.Const()
		dims[axis] = max(size, 1)
	}
	return tensor.New(port.DType, dims...)
}

// Step adds tokens to the sequence, and computes the logits after the last.
func (s *Session) Step(ctx context.Context, ids []int64) (err error) {
	if s.inputs[s.tokens.Name], err = row(s.tokens, ids); err != nil {
		return err
	}
	return s.State.RunInto(ctx, s.inputs, s.outputs)
}

// Likeliest returns the token with the highest logit of the last step.
func (s *Session) Likeliest() (_ int64, err error) {
	scores := s.outputs[logits]
	if scores.DType() != tensor.F32 {
		if scores, err = scores.Convert(tensor.F32); err != nil {
			return 0, err
		}
	}
	values, err := tensor.Slice[float32](scores)
	best := 0
	for i, x := range values {
		if x > values[best] {
			best = i
		}
	}
	return int64(best), err
}
