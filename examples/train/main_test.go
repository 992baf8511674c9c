package main

import (
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testing/testenv"
)

func TestTrainingReachesItsAccuracy(t *testing.T) {
	testenv.Long(t)
	if err := run("cpu", 600); err != nil {
		t.Error(err)
	}
}

func TestTooLittleTrainingFails(t *testing.T) {
	if err := run("cpu", 2); err == nil || !strings.Contains(err.Error(), "accuracy is below") {
		t.Errorf("got %v, want a failure for low accuracy", err)
	}
}
