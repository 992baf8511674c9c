package progcache

import (
	"cmp"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"
)

// A Disk keeps one file for each program, and drops the least recently used. Processes may share it without locks,
// since a file appears whole or not at all. Any failure is only a miss. A nil Disk keeps nothing.
type Disk struct {
	dir   string
	limit int64

	mu   sync.Mutex
	room int64 // bytes to write before the next look at the folder
}

// NewDisk returns the cache of up to limit bytes under dir. An empty dir stands for GODNN_CACHE_DIR, or else for a
// folder in the user's cache. The result is nil if the folder is "off" or the limit is zero.
func NewDisk(dir string, limit int64) *Disk {
	dir = cmp.Or(dir, os.Getenv("GODNN_CACHE_DIR"))
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return nil
		}
		dir = filepath.Join(base, "godnn")
	}
	if dir == "off" || limit <= 0 {
		return nil
	}
	return &Disk{dir: filepath.Join(dir, "kernels"), limit: limit}
}

// ownFile matches entries and their temporaries. Nothing else is ever removed.
var ownFile = regexp.MustCompile(`^[0-9a-f]{64}\.bin[0-9]*$`)

func (d *Disk) path(k key) string { return filepath.Join(d.dir, hex.EncodeToString(k[:])+".bin") }

func (d *Disk) read(k key) []byte {
	if d == nil {
		return nil
	}
	data, err := os.ReadFile(d.path(k))
	if err != nil {
		return nil
	}
	_ = os.Chtimes(d.path(k), time.Time{}, time.Now())
	return data
}

func (d *Disk) write(k key, data []byte) {
	if int64(len(data)) > d.limit || os.MkdirAll(d.dir, 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(d.dir, filepath.Base(d.path(k)))
	if err != nil {
		return
	}
	_, err = file.Write(data)
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), d.path(k)) != nil {
		_ = os.Remove(file.Name())
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room -= int64(len(data))
	if d.room < 0 {
		d.room = d.limit / 8
		d.trim(d.limit - d.room)
	}
}

// trim keeps the newest files that fit in size bytes.
func (d *Disk) trim(size int64) {
	entries, _ := os.ReadDir(d.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && ownFile.MatchString(entry.Name()) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		size -= file.Size()
		if size < 0 {
			_ = os.Remove(filepath.Join(d.dir, file.Name()))
		}
	}
}
