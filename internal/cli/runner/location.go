package runner

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// location is where a path leads, however it is spelled, and whether or not there is a file yet.
type location struct {
	path    string      // a spelling that does not pass through folders that are still to be made
	nearest fs.FileInfo // the file, or else the last folder on the way that exists
	missing string      // the way on from that folder
}

func locate(path string) location {
	links := 255 // as many as filepath.EvalSymlinks follows
	return follow(path, &links)
}

func follow(path string, links *int) location {
	if info, err := os.Stat(path); err == nil {
		return location{path: path, nearest: info}
	}
	folder, name := filepath.Split(strings.TrimRight(filepath.FromSlash(path), separator))
	if name == "" || path == "." {
		return location{path: path}
	}
	parent := follow(cmp.Or(folder, "."), links)
	if parent.missing != "" {
		switch name {
		case ".":
			return parent
		case "..":
			folder, _ = filepath.Split(parent.path)
			return follow(folder, links)
		}
	}
	path = within(parent.path, name)
	if info, err := os.Stat(path); err == nil {
		return location{path: path, nearest: info}
	}
	if target, err := os.Readlink(path); err == nil && *links > 0 { // writing through a dangling link makes its target
		*links--
		if !filepath.IsAbs(target) {
			target = within(parent.path, target)
		}
		return follow(target, links)
	}
	return location{path, parent.nearest, filepath.Join(parent.missing, name)}
}

// is reports whether two locations are one. Names of files to come may differ in case, which many file systems ignore.
func (p location) is(other location) bool {
	return os.SameFile(p.nearest, other.nearest) && strings.EqualFold(p.missing, other.missing)
}

// kind returns the type of the file at the location, if there is one.
func (p location) kind() (mode fs.FileMode, exists bool) {
	if p.nearest == nil || p.missing != "" {
		return 0, false
	}
	return p.nearest.Mode().Type(), true
}
