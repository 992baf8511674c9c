package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/bench/problem"
	"github.com/godnn/godnn/internal/ref"
	"github.com/godnn/godnn/op"
)

// Status is the verdict on a problem.
type Status string

// The verdicts.
const (
	Passed        Status = "passed"
	Failed        Status = "failed"
	Unimplemented Status = "unimplemented" // valid in oneDNN, missing here
	Invalid       Status = "invalid"       // oneDNN refuses or skips it too
)

// Result is what became of one problem. Its times are zero if it was not timed.
type Result struct {
	Problem  string  `json:"problem"`
	Dir      string  `json:"dir"`
	Impl     string  `json:"impl"`
	Status   Status  `json:"status"`
	Reason   string  `json:"reason,omitempty"`
	CreateMS float64 `json:"create_ms"`
	MinMS    float64 `json:"min_ms"`
	MedianMS float64 `json:"median_ms"`
	GFLOPS   float64 `json:"gflops,omitempty"`
	GBPS     float64 `json:"gb_per_s,omitempty"`
}

// String returns the result as a line for people.
func (r Result) String() string {
	line := fmt.Sprintf("%-6s ", r.Status)
	if r.MedianMS > 0 {
		rate := fmt.Sprintf("%8.1f GB/s   ", r.GBPS)
		if r.GFLOPS > 0 {
			rate = fmt.Sprintf("%8.1f GFLOP/s", r.GFLOPS)
		}
		line += fmt.Sprintf("%9.4f ms (min %9.4f) %s  ", r.MedianMS, r.MinMS, rate)
	}
	line += r.Problem
	if notes := strings.Trim(r.Impl+": "+r.Reason, ": "); notes != "" {
		line += "  # " + strings.ReplaceAll(notes, "\n", "; ")
	}
	return line
}

// A Runner checks or times problems on an engine, or does both.
type Runner struct {
	Engine *godnn.Engine
	// Check compares the results on data of this seed with the reference.
	Check bool
	Seed  uint64
	// Time is how long to measure each problem for. Zero measures nothing.
	Time time.Duration
	// Jobs is how many problems are built and checked at once. Nothing else runs while one is timed.
	Jobs int

	tamper func(map[op.Arg]ref.Array)
}

// Run yields the results in the order of the problems. It stops early if ctx ends.
func (r Runner) Run(ctx context.Context, problems []problem.Problem) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		var (
			workers sync.WaitGroup
			quiet   sync.RWMutex
		)
		defer workers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		results, next := make([]chan Result, len(problems)), make(chan int, len(problems))
		for i := range problems {
			results[i] = make(chan Result, 1)
			next <- i
		}
		close(next)
		for range min(max(r.Jobs, 1), len(problems)) {
			workers.Go(func() {
				for i := range next {
					if ctx.Err() == nil {
						results[i] <- r.result(ctx, problems[i], &quiet)
					}
				}
			})
		}
		for _, pending := range results {
			select {
			case result := <-pending:
				if ctx.Err() != nil || !yield(result) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func (r Runner) result(ctx context.Context, p problem.Problem, quiet *sync.RWMutex) Result {
	result := Result{Problem: p.String(), Dir: p.Dir(), Status: Passed}
	quiet.RLock()
	j, err := r.compile(p)
	if err != nil {
		quiet.RUnlock()
		result.Status, result.Reason = statusOf(err), err.Error()
		return result
	}
	if r.Check {
		err = j.check(ctx, r.Seed, r.tamper)
	} else {
		err = j.Load(Fill)
	}
	quiet.RUnlock()
	if err == nil && r.Time > 0 {
		quiet.Lock()
		err = result.measure(ctx, j, r.Time)
		quiet.Unlock()
	}
	result.Impl, result.CreateMS = j.Impl(), milliseconds(j.Created)
	if err = errors.Join(err, j.Close()); err != nil {
		result.Status, result.Reason = Failed, err.Error()
	}
	return result
}

func (r Runner) compile(p problem.Problem) (*Job, error) {
	c, err := Translate(p)
	if err != nil {
		return nil, err
	}
	return Compile(r.Engine, c)
}

func statusOf(err error) Status {
	switch {
	case errors.Is(err, godnn.ErrUnsupported):
		return Unimplemented
	case errors.Is(err, godnn.ErrInvalid):
		return Invalid
	}
	return Failed
}

func (r *Result) measure(ctx context.Context, j *Job, budget time.Duration) error {
	times, err := j.time(ctx, budget)
	if err != nil {
		return err
	}
	median := max(times[len(times)/2], 1)
	r.MinMS, r.MedianMS = milliseconds(times[0]), milliseconds(median)
	perNanosecond := func(amount float64) float64 { return math.Round(amount/float64(median)*1000) / 1000 }
	r.GFLOPS, r.GBPS = perNanosecond(j.Flops()), perNanosecond(float64(j.Bytes()))
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// A Selection narrows a list of problems. Its zero value keeps them all.
type Selection struct {
	// Only is "forward", "backward" or "".
	Only string
	// MaxBatch shrinks larger batches.
	MaxBatch int
	// MaxFlops and MaxBytes leave out larger problems.
	MaxFlops float64
	MaxBytes int
	// Sample draws this many of the rest.
	Sample int
	Seed   uint64
}

// Apply returns the problems that are selected.
func (s Selection) Apply(problems []problem.Problem) []problem.Problem {
	if s.MaxBatch > 0 {
		problems = slices.Clone(problems)
		for i, p := range problems {
			problems[i] = p.CapBatch(s.MaxBatch)
		}
	}
	return problem.Sample(problems, cmp.Or(s.Sample, len(problems)), s.Seed, s.keeps)
}

func (s Selection) keeps(p problem.Problem) bool {
	if s.Only != "" && p.Backward() != (s.Only == "backward") {
		return false
	}
	if s.MaxFlops == 0 && s.MaxBytes == 0 {
		return true
	}
	c, err := Translate(p)
	return err != nil || c.Flops() <= cmp.Or(s.MaxFlops, math.Inf(1)) && c.Bytes() <= cmp.Or(s.MaxBytes, math.MaxInt)
}
