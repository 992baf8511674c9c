package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/godnn/godnn"
)

func TestDevicesListsEnginesThatOpen(t *testing.T) {
	stdout, _, status := runGodnn(t, "devices", "--json")
	var devices []struct {
		Engine, Name, Kind, Unusable string
		MemoryKinds                  []string `json:"memory_kinds"`
	}
	if err := json.Unmarshal([]byte(stdout), &devices); err != nil || status != 0 || len(devices) != 1+godnn.Count("ocl") {
		t.Fatalf("status %d, %v: %s", status, err, stdout)
	}
	table, _, _ := runGodnn(t, "devices")
	for _, d := range devices {
		engine, err := godnn.Open(d.Engine)
		if (err != nil) != (d.Unusable != "") || d.Kind == "" || d.MemoryKinds[0] != "buffer" || !strings.Contains(table, d.Name) {
			t.Errorf("%+v: %v, in\n%s", d, err, table)
		}
		if err := engine.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestDevicesSaysWhyOneIsUnusable(t *testing.T) {
	var table strings.Builder
	err := printDevices(&table, []godnn.Device{{Engine: "ocl:0", Name: "Old", Unusable: "it has OpenCL 1.1"}})
	if err != nil || !strings.Contains(table.String(), "ocl:0 is unusable: it has OpenCL 1.1") {
		t.Errorf("got %v:\n%s", err, &table)
	}
}
