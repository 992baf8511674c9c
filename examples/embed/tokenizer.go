package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"unicode"

	"github.com/sugarme/tokenizer"
	"github.com/sugarme/tokenizer/pretrained"
	"golang.org/x/text/runes"
	"golang.org/x/text/unicode/norm"
)

// openTokenizer returns a function that gives the ids of a text's tokens, without padding.
func openTokenizer(path string, maxTokens int) (func(text string) ([]int, error), error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var config struct {
		Normalizer struct {
			Lowercase    bool  `json:"lowercase"`
			StripAccents *bool `json:"strip_accents"`
		} `json:"normalizer"`
	}
	t, err := pretrained.FromReader(bytes.NewReader(file))
	if err = cmp.Or(err, json.Unmarshal(file, &config)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	t.WithPadding(nil)
	t.WithTruncation(&tokenizer.TruncationParams{MaxLength: maxTokens, Strategy: tokenizer.OnlyFirst})
	// BERT's uncased models strip accents unless the file says not to. The library misses precomposed ones.
	stripAccents := *cmp.Or(config.Normalizer.StripAccents, &config.Normalizer.Lowercase)
	return func(text string) ([]int, error) {
		if stripAccents {
			text = runes.Remove(runes.In(unicode.Mn)).String(norm.NFD.String(text))
		}
		encoding, err := t.EncodeSingle(text, true)
		if err != nil {
			return nil, err
		}
		return encoding.Ids, nil
	}, nil
}
