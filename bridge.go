package godnn

import (
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/bridge"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/engine/verbose"
	"github.com/godnn/godnn/tensor"
)

func init() {
	bridge.Engine = func(engine any) (backend.Engine, *primitive.Cache) {
		e := engine.(*Engine)
		return e.backend, e.primitives
	}
	bridge.SharedEngine = func() (any, error) { return sharedEngine() }
	bridge.Log = func(engine any) *verbose.Log { return engine.(*Engine).log }
	bridge.EngineUsable = func(engine any) error { return engine.(*Engine).usable() }
	bridge.NewEngine = func(options any, open func(backend.DeviceOptions) (backend.Device, error)) (any, error) {
		s, err := settingsOf(options.([]Option))
		if err != nil {
			return nil, err
		}
		return s.engine(open(s.device))
	}

	bridge.Stream = func(stream any) backend.Stream { return stream.(*Stream).backend }
	bridge.StreamEngine = func(stream any) (any, error) {
		s := stream.(*Stream)
		if err := s.usable(); err != nil {
			return nil, err
		}
		return s.engine, nil
	}
	bridge.NewStream = func(engine, options any, open func(backend.QueueOptions) (backend.Stream, error)) (any, error) {
		return engine.(*Engine).newStream(options.([]StreamOption), open)
	}

	bridge.Event = func(event any) backend.Event { return event.(*Event).backend }
	bridge.NewEvent = func(event backend.Event) any { return &Event{event} }

	bridge.Region = func(memory any) (backend.Region, error) {
		m := memory.(*Memory)
		if err := m.usable(); err != nil {
			return backend.Region{}, err
		}
		return m.region, nil
	}
	bridge.NewMemory = func(engine any, desc tensor.Desc, region backend.Region, release func() error) any {
		return newMemory(engine.(*Engine), desc, region, release)
	}
	bridge.UsableBy = func(memory, engine any) error { return memory.(*Memory).usableBy(engine.(*Engine)) }
	bridge.SetBuffer = func(memory any, open func(backend.Engine) (backend.Buffer, error)) error {
		return memory.(*Memory).setBuffer(open)
	}
}
