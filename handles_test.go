package godnn_test

import (
	"reflect"
	"testing"

	"github.com/godnn/godnn"
)

// A handle has the fields of its type in internal/engine, so an exported or embedded one there would be public here.
func TestHandlesExportNoField(t *testing.T) {
	for _, handle := range []any{new(godnn.Engine), new(godnn.Stream), new(godnn.Memory), new(godnn.Event), new(godnn.Primitive)} {
		for field := range reflect.TypeOf(handle).Elem().Fields() {
			if field.IsExported() || field.Anonymous {
				t.Errorf("%T exposes %s", handle, field.Name)
			}
		}
	}
}
