package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testing/testenv"
)

func writing(text string, failure error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return errors.Join(err, failure)
	}
}

func TestAFailedWriteLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path, full := filepath.Join(dir, "out"), errors.New("the disk is full")
	testenv.Check(t, os.WriteFile(path, nil, 0o600))
	before := testenv.Must(os.Stat(path)).Mode()
	testenv.Check(t, Write(path, writing("old", nil)))
	if err := Write(path, writing("new", full)); !errors.Is(err, full) {
		t.Errorf("got %v, want %v", err, full)
	}
	text, entries := testenv.Must(os.ReadFile(path)), testenv.Must(os.ReadDir(dir))
	if mode := testenv.Must(os.Stat(path)).Mode(); string(text) != "old" || len(entries) != 1 || mode != before {
		t.Errorf("the file holds %q and has the mode %v, among %v", text, mode, entries)
	}
}

func TestALinkIsWrittenThrough(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(target, link); err != nil {
		t.Skip(err)
	}
	testenv.Check(t, Write(link, writing("new", nil)))
	if text, err := os.ReadFile(target); string(text) != "new" {
		t.Errorf("the target holds %q (%v)", text, err)
	}
}

func TestAMissingFolderIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent", "out")
	if err := Write(path, writing("", nil)); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path+":") {
		t.Errorf("got %v", err)
	}
}
