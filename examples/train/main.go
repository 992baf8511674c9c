// Command train teaches a small convolutional network to read digits, with forward and backward primitives. It draws
// its own digits from the Go fonts, so it needs no data set, and no sample is ever seen twice.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/godnn/godnn"
	_ "github.com/godnn/godnn/opencl" // registers the GPU engines
)

const (
	batch   = 32
	classes = 10

	testBatches   = 64
	leastAccuracy = 0.97
)

func main() {
	engine := flag.String("engine", "auto", "where to train: auto, cpu, gpu[:N] or ocl[:N]")
	steps := flag.Int("steps", 600, "the number of batches to learn from")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*engine, *steps); err != nil {
		log.Fatal("train: ", err)
	}
}

func run(engineName string, steps int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	engine, err := godnn.Open(engineName)
	if err != nil {
		return err
	}
	defer engine.Close()
	digits, err := newDigits()
	if err != nil {
		return err
	}
	net, err := newNetwork(engine)
	if err != nil {
		return err
	}

	fmt.Printf("training on %v (%s)\n", engine, engine.Device().Name)
	start, report := time.Now(), max(steps/10, 1)
	for done := 0; done < steps; done += report {
		count := min(report, steps-done)
		rate := 0.03 * float32(steps-done) / float32(steps)
		accuracy, err := practise(ctx, net, digits, count, rate)
		if err != nil {
			return err
		}
		fmt.Printf("step %4d of %d: %5.1f%% right, %.1f s\n", done+count, steps, 100*accuracy, time.Since(start).Seconds())
	}
	accuracy, err := practise(ctx, net, digits, testBatches, 0)
	if err != nil {
		return err
	}
	fmt.Printf("%.1f%% right on %d unseen digits\n", 100*accuracy, testBatches*batch)
	if accuracy < leastAccuracy {
		return fmt.Errorf("the accuracy is below %.0f%%", 100*leastAccuracy)
	}
	return nil
}

// practise shows the network some new batches, and returns the share that it read right. At a rate of zero it learns
// nothing from them.
func practise(ctx context.Context, net *network, digits *digits, batches int, rate float32) (float64, error) {
	right := 0
	for range batches {
		labels := digits.draw(net.pixels)
		scores, err := net.step(ctx, labels, rate)
		if err != nil {
			return 0, err
		}
		for i, label := range labels {
			if row := scores[i*classes:][:classes]; slices.Index(row, slices.Max(row)) == label {
				right++
			}
		}
	}
	return float64(right) / float64(batches*batch), nil
}
