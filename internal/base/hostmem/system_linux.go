package hostmem

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func systemLimit() uint64 {
	limit := cgroupLimit(os.DirFS("/"))
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return limit
	}
	return min(limit, uint64(info.Totalram)*uint64(info.Unit)) //nolint:unconvert // Totalram has 32 bits on some systems
}

// cgroupLimit returns the least memory limit of the process's control groups and their ancestors, under v1 or v2.
// See cgroups(7) and proc_pid_mountinfo(5).
func cgroupLimit(root fs.FS) uint64 {
	read := func(name string) string {
		data, _ := fs.ReadFile(root, strings.TrimPrefix(name, "/")) // a file that is absent sets no limit
		return strings.TrimSpace(string(data))
	}
	groups, limit := read("/proc/self/cgroup"), unlimited
	for mount := range strings.Lines(read("/proc/self/mountinfo")) {
		for _, folder := range cgroupFolders(mount, groups) {
			// The ancestors that the mount does not show are only in v1's statistics.
			_, inherited, _ := strings.Cut(read(folder+"/memory.stat"), "hierarchical_memory_limit ")
			inherited, _, _ = strings.Cut(inherited, "\n")
			for _, text := range []string{read(folder + "/memory.max"), read(folder + "/memory.limit_in_bytes"), inherited} {
				if bytes, err := strconv.ParseUint(text, 10, 64); err == nil && bytes > 0 {
					limit = min(limit, bytes)
				}
			}
		}
	}
	return limit
}

// cgroupFolders returns the folders of the process's group and its ancestors, as far as one mount shows them.
//
//	mount:  36 25 0:31 /docker /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
//	groups: 4:memory:/docker/abc
func cgroupFolders(mount, groups string) (folders []string) {
	where, what, _ := strings.Cut(mount, " - ")
	fields := strings.Fields(where)
	if len(fields) < 5 {
		return nil
	}
	top, _ := strconv.Unquote(`"` + fields[3] + `"`) // spaces and backslashes are in octal
	mountPoint, _ := strconv.Unquote(`"` + fields[4] + `"`)
	for line := range strings.Lines(groups) {
		_, entry, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(entry, ":")
		isV1 := strings.HasPrefix(what, "cgroup ") && slices.Contains(strings.Split(controllers, ","), "memory")
		isV2 := strings.HasPrefix(what, "cgroup2 ") && controllers == ""
		below, shown := strings.CutPrefix(group+"/", strings.TrimSuffix(top, "/")+"/")
		if !isV1 && !isV2 || !shown || strings.HasPrefix(below, "../") {
			continue
		}
		folder := mountPoint
		for name := range strings.SplitSeq("/"+strings.TrimSuffix(below, "/"), "/") {
			folder = path.Join(folder, name)
			folders = append(folders, folder)
		}
	}
	return folders
}
