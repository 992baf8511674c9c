package main

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// runGodnn runs a command line in this process.
func runGodnn(t *testing.T, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	return capture(t.Context(), newRootCommand(), args...)
}

func capture(ctx context.Context, root *cobra.Command, args ...string) (stdout, stderr string, status int) {
	var out, errOut strings.Builder
	root.SetOut(&out)
	root.SetErr(&errOut)
	root.SetArgs(append([]string{}, args...))
	status = execute(ctx, root)
	return out.String(), errOut.String(), status
}

func TestVersion(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		stdout, stderr, status := runGodnn(t, arg)
		if status != 0 || stderr != "" || !strings.HasPrefix(stdout, "godnn ") || !strings.Contains(stdout, runtime.Version()) {
			t.Errorf("%s: status %d, stdout %q, stderr %q", arg, status, stdout, stderr)
		}
	}
}

func TestErrorsAreOneLineWithTheirStatus(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx    context.Context
		args   string
		err    error
		status int
		want   string
	}{
		{t.Context(), "fail", errors.New("no such model"), 1, "godnn: no such model\n"},
		{cancelled, "fail", context.Canceled, 1, "godnn: interrupted\n"},
		{t.Context(), "fail", usageErrorf("bad --shape"), 2, "bad --shape (see 'godnn fail --help')"},
		{t.Context(), "fail --nope", nil, 2, "unknown flag: --nope"},
		{t.Context(), "version extra", nil, 2, "extra"},
		{t.Context(), "run", nil, 2, "name a model"},
		{t.Context(), "inspect model.onnx cat.jpg", nil, 2, "needs --input"},
		{t.Context(), "tune resnet50 --engine=cpu", nil, 2, "only OpenCL engines"},
		{t.Context(), "versi", nil, 2, "Did you mean this? version"},
	} {
		root := newRootCommand()
		root.AddCommand(&cobra.Command{Use: "fail", RunE: func(*cobra.Command, []string) error { return c.err }})
		stdout, stderr, status := capture(c.ctx, root, strings.Fields(c.args)...)
		if status != c.status || stdout != "" || !strings.Contains(stderr, c.want) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: status %d, stdout %q, stderr %q; want %d and %q", c.args, status, stdout, stderr, c.status, c.want)
		}
	}
}
