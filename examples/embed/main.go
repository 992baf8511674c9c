// Command embed prints a sentence embedding, as a line of JSON, for each line of standard input.
//
//	go run . path/to/all-MiniLM-L6-v2 < sentences.txt
//
// The folder holds tokenizer.json, and model.onnx or onnx/model.onnx, as sentence-transformers models do.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func main() {
	batch := flag.Int("batch", 32, "sentences to run at once")
	maxTokens := flag.Int("max-tokens", 256, "where to cut longer sentences")
	flag.Parse()
	if flag.NArg() != 1 || *batch < 1 || *maxTokens < 3 {
		log.Fatal("usage: embed [-batch N] [-max-tokens N] FOLDER")
	}
	e, err := openEmbedder(flag.Arg(0), *maxTokens)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(embedLines(context.Background(), e, os.Stdin, os.Stdout, *batch), e.model.Close()); err != nil {
		log.Fatal(err)
	}
}

func embedLines(ctx context.Context, e *embedder, in io.Reader, out io.Writer, batch int) error {
	const longestLine = 16 << 20
	in = transform.NewReader(in, unicode.BOMOverride(transform.Nop)) // Windows tools write UTF-16
	lines, encoder := bufio.NewScanner(in), json.NewEncoder(out)
	lines.Buffer(nil, longestLine)
	for {
		var texts []string
		for len(texts) < batch && lines.Scan() {
			texts = append(texts, lines.Text())
		}
		if len(texts) == 0 {
			return lines.Err()
		}
		vectors, err := e.embed(ctx, texts)
		if err != nil {
			return err
		}
		for i, text := range texts {
			if err := encoder.Encode(map[string]any{"text": text, "embedding": vectors[i]}); err != nil {
				return err
			}
		}
	}
}
