package progcache

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

var spec = Spec{Source: `__kernel void seven(__global uchar *out) { out[0] = 7; }`, Options: ParamsOption}

// use gets the program from a cache, checks that it runs, and returns how the cache came by it.
func use(t *testing.T, c *Cache, s Spec) Stats {
	t.Helper()
	program := testenv.Must(c.Get(s))
	defer program.Release()
	kernel, queue := testenv.Must(program.NewKernel("seven")), testenv.Must(c.context.NewQueue(0))
	defer kernel.Release()
	defer queue.Release()
	buffer, got := testenv.Must(c.context.NewBuffer(cl.ReadWrite, 1)), []byte{0}
	defer buffer.Release()
	testenv.Check(t, queue.Write(buffer, 0, got, cl.Sync{Block: true}), kernel.SetBuffer(0, buffer),
		queue.Launch(kernel, cl.Range{Dims: 1, Global: [3]int{1}}, cl.Sync{}), queue.Read(got, buffer, 0, cl.Sync{Block: true}))
	if params, _ := program.Params("seven"); got[0] != 7 || len(params) != 1 || params[0].Type != "uchar*" {
		t.Errorf("the kernel wrote %d, and has the parameters %v", got[0], params)
	}
	return c.Stats()
}

var compiled, loaded = Stats{Compiled: 1}, Stats{Loaded: 1}

func TestConcurrentUsersShareOneBuild(t *testing.T) {
	context, _ := cltest.Open(t)
	layer, c := cltest.Watch(t), New(context, nil)
	programs := make([]*Program, 8)
	var users sync.WaitGroup
	for i := range programs {
		users.Go(func() { programs[i] = testenv.Must(c.Get(spec)) })
	}
	users.Wait()
	if got := use(t, c, spec); got != compiled {
		t.Errorf("got %+v", got)
	}
	for _, p := range programs {
		p.Release()
	}
	if live := layer.Live(); len(live) > 0 || len(c.programs) > 0 {
		t.Errorf("%v outlived the last user", live)
	}
}

func damaged(data []byte) map[string][]byte {
	flipped := bytes.Clone(data)
	flipped[len(flipped)/2] ^= 1
	return map[string][]byte{
		"flipped": flipped, "truncated": data[:len(data)-1], "header only": data[:len(magic)+3], "extended": append(data, 0),
		"foreign": []byte("something else entirely"),
	}
}

func TestABadFileIsOnlyAMiss(t *testing.T) {
	context, _ := cltest.Open(t)
	disk := NewDisk(t.TempDir(), 1<<30)
	if first, second := use(t, New(context, disk), spec), use(t, New(context, disk), spec); first != compiled || second != loaded {
		t.Fatalf("got %+v and then %+v", first, second)
	}
	file := testenv.Must(filepath.Glob(filepath.Join(disk.dir, "*")))[0]
	for name, data := range damaged(testenv.Must(os.ReadFile(file))) {
		testenv.Check(t, os.WriteFile(file, data, 0o600))
		if got := use(t, New(context, disk), spec); got != compiled {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if got := use(t, New(context, disk), spec); got != loaded {
		t.Errorf("the file was not mended: %+v", got)
	}
	// Not even root can make a folder inside a file.
	if got := use(t, New(context, NewDisk(file, 1<<30)), spec); got != compiled {
		t.Errorf("unwritable: got %+v", got)
	}
}

func TestBlobsAreChecked(t *testing.T) {
	context, _ := cltest.Open(t)
	first, second := New(context, nil), New(context, nil)
	defer testenv.Must(first.Get(spec)).Release()
	blob := testenv.Must(first.Export())

	bad, other := damaged(blob), *context.Device()
	other.Revision += "b"
	bad["of another stepping"] = testenv.Must(seal(other.Identity(), testenv.Must(unseal(context.Device().Identity(), blob))...))
	for name, data := range bad {
		if err := second.Import(data); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	testenv.Check(t, second.Import(blob))
	if got := use(t, second, spec); got != loaded {
		t.Errorf("got %+v", got)
	}
}

func TestARewrittenBinaryIsOneEntry(t *testing.T) {
	context, _ := cltest.Open(t)
	plain := testenv.Must(New(context, nil).Get(spec))
	defer plain.Release()
	rewrites, disk := 0, NewDisk(t.TempDir(), 1<<30)
	// The source writes 8, so only the binary that replaces it can pass.
	s := Spec{Source: `__kernel void seven(__global uchar *out) { out[0] = 8; }`, Options: ParamsOption}
	s.Rewrite = func([]byte) ([]byte, error) {
		rewrites++
		return plain.Binary()
	}
	first, second := use(t, New(context, disk), s), use(t, New(context, disk), s)
	if files := testenv.Must(os.ReadDir(disk.dir)); first != compiled || second != loaded || rewrites != 1 || len(files) != 1 {
		t.Errorf("got %+v, then %+v, with %d rewrites and %d files", first, second, rewrites, len(files))
	}
}

func TestDiskDropsTheLeastRecentlyUsedAndNothingForeign(t *testing.T) {
	const limit, size = 8000, 1000
	disk := NewDisk(t.TempDir(), limit)
	disk.write(key{0}, make([]byte, size))
	foreign := filepath.Join(disk.dir, "notes.txt")
	testenv.Check(t, os.WriteFile(foreign, nil, 0o600), os.Chtimes(foreign, time.Time{}, time.Unix(1, 0)))
	for i := range byte(20) {
		disk.write(key{i + 1}, make([]byte, size))
		testenv.Check(t, os.Chtimes(disk.path(key{i + 1}), time.Time{}, time.Unix(int64(i)+2, 0)))
		if disk.read(key{0}) == nil {
			t.Fatal("the entry in use was dropped")
		}
		if files := testenv.Must(os.ReadDir(disk.dir)); (len(files)-1)*size > limit {
			t.Fatalf("the cache has grown to %d files", len(files)-1)
		}
	}
	if _, err := os.Stat(foreign); err != nil || disk.read(key{1}) != nil || disk.read(key{20}) == nil {
		t.Errorf("the wrong files were dropped: %v", err)
	}
}

func TestWritersNeverShowAPartialFile(t *testing.T) {
	dir, versions := t.TempDir(), [][]byte{cltest.Random(1, 1<<18), cltest.Random(2, 1<<17)}
	var processes sync.WaitGroup
	for i := range 4 {
		processes.Go(func() {
			disk := NewDisk(dir, 1<<30)
			for range 20 {
				disk.write(key{}, versions[i%2])
				if got := disk.read(key{}); got != nil && !slices.ContainsFunc(versions, func(v []byte) bool { return bytes.Equal(v, got) }) {
					t.Errorf("read %d bytes that nobody wrote", len(got))
				}
			}
		})
	}
	processes.Wait()
}
