package godnn_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
)

// failingDriver keeps the options that it is given, and opens nothing.
type failingDriver struct {
	backend.Driver
	err   error
	given backend.DeviceOptions
}

func (d *failingDriver) Open(_ string, _ int, options backend.DeviceOptions) (backend.Device, error) {
	d.given = options
	return nil, d.err
}

func useFailingDriver(t *testing.T, err error) *failingDriver {
	driver, before := &failingDriver{err: err}, engine.OpenCL
	engine.OpenCL = driver
	t.Cleanup(func() { engine.OpenCL = before })
	return driver
}

func TestOptionsReachTheDriver(t *testing.T) {
	driver := useFailingDriver(t, godnn.ErrNoDevice)
	for _, c := range []struct {
		options []godnn.Option
		want    backend.DeviceOptions
	}{
		{nil, backend.DeviceOptions{CacheLimit: 512 << 20}},
		{[]godnn.Option{godnn.WithCacheLimit(0)}, backend.DeviceOptions{}},
		{[]godnn.Option{
			godnn.WithOpenCLLibrary("library"), godnn.WithMemoryKind(godnn.SharedUSM), godnn.WithCacheDir("folder"),
			godnn.WithCacheLimit(4096), godnn.WithCacheBlob([]byte{7}), godnn.WithTuning(),
		}, backend.DeviceOptions{
			Library: "library", MemoryKind: backend.SharedUSM, CacheDir: "folder", CacheLimit: 4096, CacheBlob: []byte{7}, Tune: true,
		}},
	} {
		if _, err := godnn.Open("gpu", c.options...); !errors.Is(err, godnn.ErrNoDevice) || !reflect.DeepEqual(driver.given, c.want) {
			t.Errorf("the driver was given %+v, want %+v: %v", driver.given, c.want, err)
		}
	}
}

func TestACacheCannotHaveANegativeSize(t *testing.T) {
	for _, option := range []godnn.Option{godnn.WithCacheLimit(-1), godnn.WithPrimitiveCache(-1)} {
		_, err := godnn.Open("cpu", option)
		wantInvalid(t, err, "cannot be negative")
	}
}

func TestAutoTakesTheCPUUnlessTheOptionsAreAtFault(t *testing.T) {
	driver := useFailingDriver(t, godnn.ErrNoDevice)
	engine, err := godnn.Open("auto")
	if err != nil || engine.String() != "cpu" {
		t.Fatalf("without a GPU: got %v, %v", engine, err)
	}
	defer engine.Close()
	for _, driver.err = range []error{godnn.ErrInvalid, godnn.ErrUnsupported} {
		if _, err := godnn.Open("auto"); !errors.Is(err, driver.err) {
			t.Errorf("got %v, want %v", err, driver.err)
		}
	}
}
