package testenv

import (
	"errors"
	"testing"
)

// Must returns the value, and panics at an error: it is for the steps that a test is not about.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test if any of its steps failed.
func Check(t testing.TB, steps ...error) {
	t.Helper()
	if err := errors.Join(steps...); err != nil {
		t.Fatal(err)
	}
}
