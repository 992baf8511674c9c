package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/godnn/godnn/internal/cli/bench"
	"github.com/godnn/godnn/internal/cli/decode"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/op"
)

type generateFlags struct {
	engineFlags
	fpmath                  op.FPMath
	promptTokens, maxTokens int
	seed                    uint64
	json                    bool
}

// generateReport is what --json prints.
type generateReport struct {
	Text         string  `json:"text"`
	IDs          []int64 `json:"ids"`
	FinishReason string  `json:"finish_reason"`
	PromptTokens int     `json:"prompt_tokens"`
	Prefill      float64 `json:"prefill_tokens_per_s"`
	Decode       float64 `json:"decode_tokens_per_s"`
	Load         float64 `json:"load_ms"`
}

func newGenerateCommand() *cobra.Command {
	var f generateFlags
	cmd := &cobra.Command{
		Use:   "generate MODEL --prompt-tokens N",
		Short: "Time a language model on a seeded prompt",
		Long: "Time a language model on a seeded prompt, and on the likeliest tokens that follow it.\n\n" +
			"MODEL is an ONNX decoder, or its folder. An encoder must lie beside it, as encoder_model.onnx.",
		Example: "  godnn generate model.onnx --prompt-tokens 512 --max-tokens 64 --json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name a model: one ONNX decoder, or its folder")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.TextVar(&f.fpmath, "fpmath", op.Strict, "the least `precision` for f32: strict, tf32, bf16 or f16")
	flags.IntVar(&f.promptTokens, "prompt-tokens", 0, "the length of the prompt")
	flags.IntVar(&f.maxTokens, "max-tokens", 128, "the number of new tokens")
	flags.Uint64Var(&f.seed, "seed", 1, "seed of the prompt")
	flags.BoolVar(&f.json, "json", false, "print one JSON object")
	return cmd
}

func (f *generateFlags) run(cmd *cobra.Command, path string) (err error) {
	const most = 1 << 24
	if min(f.promptTokens, f.maxTokens) < 1 || max(f.promptTokens, f.maxTokens) > most {
		return usageErrorf("--prompt-tokens and --max-tokens must each be from 1 to %d", most)
	}
	engine, err := f.openEngine()
	if err != nil {
		return err
	}
	defer closeInto(&err, engine)

	start := time.Now()
	session, err := decode.Open(path, f.promptTokens+f.maxTokens, onnx.WithEngine(engine), onnx.WithFPMath(f.fpmath))
	if err != nil {
		return err
	}
	defer closeInto(&err, session)
	r := generateReport{FinishReason: "length", PromptTokens: f.promptTokens, Load: bench.Milliseconds(time.Since(start))}
	if err := f.measure(cmd.Context(), session, &r); err != nil {
		return err
	}
	if f.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(r)
	}
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintf(table, "load\t%.0f ms\nprefill\t%.1f tokens/s\t%d tokens\ndecode\t%.1f tokens/s\t%d tokens\n",
		r.Load, r.Prefill, r.PromptTokens, r.Decode, len(r.IDs))
	return table.Flush()
}

// measure warms the model up, and then fills in the tokens and the speeds of the report.
func (f *generateFlags) measure(ctx context.Context, session *decode.Session, r *generateReport) error {
	const anyVocabulary, warmPrompt, warmTokens = 100, 256, 3
	random, vocabulary := rand.New(rand.NewPCG(f.seed, 0)), int64(cmp.Or(session.Vocabulary(), anyVocabulary))
	prompt := make([]int64, f.promptTokens)
	for i := range prompt {
		prompt[i] = random.Int64N(vocabulary)
	}
	// The last new token never enters the model.
	limit, length := session.State.ContextLength(), len(decoderPrompt(session, prompt))+f.maxTokens-1
	if 0 < limit && limit < length {
		return fmt.Errorf("--prompt-tokens and --max-tokens need %d positions, %w of %d", length, onnx.ErrContextLength, limit)
	}
	if err := generate(ctx, session, prompt[:min(len(prompt), warmPrompt)], min(f.maxTokens, warmTokens), r); err != nil {
		return err
	}
	debug.FreeOSMemory() // what loading left behind, so that no collection falls among the timed tokens
	return generate(ctx, session, prompt, f.maxTokens, r)
}

// decoderPrompt returns the tokens that the decoder starts from. An encoder of text takes the prompt in its place.
func decoderPrompt(session *decode.Session, prompt []int64) []int64 {
	if session.EncodesText() {
		return []int64{0}
	}
	return prompt
}

// generate picks count tokens. The first belongs to the prefill.
func generate(ctx context.Context, session *decode.Session, prompt []int64, count int, r *generateReport) (err error) {
	start := time.Now()
	if err := session.Restart(ctx, prompt); err != nil {
		return err
	}
	r.IDs = make([]int64, count)
	next := decoderPrompt(session, prompt)
	for i := range r.IDs {
		if err := session.Step(ctx, next); err != nil {
			return err
		}
		if r.IDs[i], err = session.Likeliest(); err != nil {
			return err
		}
		next = r.IDs[i : i+1]
		if i == 0 {
			r.Prefill, start = perSecond(len(prompt), start), time.Now()
		}
	}
	r.Decode = perSecond(count-1, start)
	return nil
}

func perSecond(count int, since time.Time) float64 {
	return float64(count) / max(time.Since(since), 1).Seconds()
}
