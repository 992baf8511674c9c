package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
)

// tuned returns the fastest known variant of a kernel, which may be the kernel itself.
func (e *Engine) tuned(generator clgen.Generator, k *Kernel) (*Kernel, error) {
	if k.dispatch.Variants <= 1 || !k.request.Aligned {
		return k, nil
	}
	variant, err := e.tunedVariant(generator.Name, k.request.Kernel, k.dispatch)
	if err != nil || variant == 0 {
		return k, err
	}
	winner, err := e.CompileAs(k.request.Kernel, Choice{generator.Name, variant})
	return cmp.Or(winner, k), err
}

// tunedVariant returns the variant to use in place of a generator's preferred one: the one that was once measured
// as fastest, or when tuning the one that is now.
func (e *Engine) tunedVariant(generator string, k kernel.Kernel, preferred clgen.Dispatch) (int, error) {
	// The key holds the source and the sizes, so a winner lasts only as long as the generator stays the same.
	text := fmt.Append(nil, preferred.Name, preferred.Variants)
	for _, launch := range preferred.Launches {
		text = fmt.Append(text, launch.Program.Source, launch.Global, launch.Args)
	}
	key := string(text)
	if note := e.programs.Note(key); len(note) == 1 && int(note[0]) < preferred.Variants {
		return int(note[0]), nil
	}
	if !e.tuning {
		return 0, nil
	}
	const mostCandidates, leastGain = 8, 1.02
	var choices []Choice
	for variant := range min(preferred.Variants, mostCandidates) {
		choices = append(choices, Choice{generator, variant})
	}
	trials, err := e.Measure(k, choices)
	if err != nil {
		return 0, err
	}
	best := slices.MinFunc(trials, func(a, b Trial) int { return cmp.Compare(a.Time, b.Time) })
	if float64(best.Time)*leastGain > float64(trials[0].Time) {
		best = trials[0]
	}
	e.programs.SetNote(key, []byte{byte(best.Variant)})
	return best.Variant, nil
}
