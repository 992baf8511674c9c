package hostmem

import (
	"fmt"
	"os"
	"testing"
	"testing/fstest"
)

func TestTheLimitIsTheMachinesOrItsCgroups(t *testing.T) {
	text, err := os.ReadFile("/proc/meminfo")
	var kibibytes uint64
	if _, scanErr := fmt.Sscanf(string(text), "MemTotal: %d kB", &kibibytes); err != nil || scanErr != nil {
		t.Fatal(err, scanErr)
	}
	// LXCFS rewrites /proc/meminfo to the container's limit, which leaves the least of the two the same.
	if got, want := systemLimit(), min(kibibytes<<10, cgroupLimit(os.DirFS("/"))); got != want {
		t.Errorf("got %d bytes, want %d", got, want)
	}
}

func TestCgroupLimit(t *testing.T) {
	v1 := func(top string) string {
		return "36 25 0:31 " + top + " /cg/memory rw shared:9 - cgroup cgroup rw,memory\n"
	}
	v2 := func(top string) string { return "35 25 0:30 " + top + " /cg rw - cgroup2 cgroup2 rw\n" }
	type files = map[string]string
	for name, c := range map[string]struct {
		mounts, groups string
		files          files
		want           uint64
	}{
		"no cgroups":        {"1 0 8:1 / /cg rw - ext4 /dev/sda rw\n", "0::/\n", files{"cg/memory.max": "1\n"}, unlimited},
		"v2, no limit":      {v2("/"), "0::/\n", files{"cg/memory.max": "max\n"}, unlimited},
		"v2, own namespace": {v2("/"), "0::/\n", files{"cg/memory.max": "100\n"}, 100},
		"v2, an ancestor": {v2("/"), "0::/a/b:c\n",
			files{"cg/a/b:c/memory.max": "300\n", "cg/a/memory.max": "200\n", "cg/other/memory.max": "1\n"}, 200},
		"v2, a subtree":       {v2("/a"), "0::/a/b\n", files{"cg/b/memory.max": "300\n", "cg/memory.max": "400\n"}, 300},
		"v2, another subtree": {v2("/a"), "0::/ab\n", files{"cg/memory.max": "1\n"}, unlimited},
		"v2, outside":         {v2("/"), "0::/../b\n", files{"cg/memory.max": "1\n"}, unlimited},
		"v2, escaped":         {v2(`/a\134x2db`), `0::/a\x2db`, files{"cg/memory.max": "500\n"}, 500},
		"v1, in Docker": {v1("/docker/a"), "5:cpu:/b\n4:memory:/docker/a\n",
			files{"cg/memory/memory.limit_in_bytes": "600\n"}, 600},
		"v1, a hidden ancestor": {v1("/a"), "4:memory:/a\n", files{
			"cg/memory/memory.limit_in_bytes": "9223372036854771712\n",
			"cg/memory/memory.stat":           "cache 1\nhierarchical_memory_limit 700\ntotal_cache 2\n",
		}, 700},
		"v1 beside v2": {v2("/") + v1("/"), "5:cpu:/b\n4:blkio,memory:/a\n0::/c\n",
			files{"cg/memory/a/memory.limit_in_bytes": "800\n", "cg/memory/b/memory.limit_in_bytes": "1\n"}, 800},
	} {
		root := fstest.MapFS{"proc/self/mountinfo": {Data: []byte(c.mounts)}, "proc/self/cgroup": {Data: []byte(c.groups)}}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := cgroupLimit(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
