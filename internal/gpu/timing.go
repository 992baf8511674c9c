package gpu

import (
	"errors"
	"slices"
	"time"

	"github.com/godnn/godnn/internal/engine/backend"
)

type timedCommand struct {
	name  string
	event *sharedEvent
}

func forget(commands []timedCommand) {
	for _, command := range commands {
		command.event.drop()
	}
}

func timingsOf(commands []timedCommand) (timings []backend.Timing, err error) {
	for _, command := range commands {
		t := backend.Timing{Name: command.name}
		if t.Start, t.End, err = command.event.Times(); err != nil {
			return nil, err
		}
		timings = append(timings, t)
	}
	return timings, nil
}

// Commands implements [backend.Queue].
func (s *Stream) Commands() int {
	if s.transfer != nil {
		<-s.transfer.done
	}
	return len(s.timed)
}

// Timings implements [backend.Queue].
func (s *Stream) Timings() ([]backend.Timing, error) {
	if err := s.join(); err != nil {
		return nil, err
	}
	commands := s.timed
	s.timed = nil
	defer forget(commands)
	return timingsOf(commands)
}

// A measurement is commands whose time somebody wants to be told.
type measurement struct {
	commands []timedCommand
	report   func(time.Duration)
}

// Measure implements [backend.Queue].
func (s *Stream) Measure(work func() error, report func(time.Duration)) error {
	if err := s.join(); err != nil {
		return err
	}
	s.reportEnded()
	first, profiling := len(s.timed), s.profiling
	s.profiling = true
	err := errors.Join(work(), s.join())
	commands := slices.Clone(s.timed[first:])
	s.profiling = profiling
	if profiling {
		for _, command := range commands {
			command.event.share()
		}
	} else {
		s.timed = nil
	}
	if err != nil {
		forget(commands)
		return err
	}
	s.measurements = append(s.measurements, measurement{commands, report})
	s.busy.Store(true)
	return nil
}

// reportEnded reports measurements in order, up to the first that has not ended. One that failed has no time.
func (s *Stream) reportEnded() {
	for ; len(s.measurements) > 0; s.measurements = s.measurements[1:] {
		m := s.measurements[0]
		if last := len(m.commands) - 1; last >= 0 {
			if done, _ := m.commands[last].event.Done(); !done {
				return
			}
		}
		if timings, err := timingsOf(m.commands); err == nil {
			_, duration := backend.Interval(timings)
			m.report(duration)
		}
		forget(m.commands)
	}
}
