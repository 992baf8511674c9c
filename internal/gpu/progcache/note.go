package progcache

import "crypto/sha256"

func (c *Cache) noteKey(subject string) key {
	return sha256.Sum256([]byte("note " + c.context.Device().Identity() + " " + subject))
}

// Note returns what SetNote recorded about a subject on this device, in any process, or nil.
func (c *Cache) Note(subject string) []byte {
	e, _ := c.find(c.noteKey(subject))
	return e.Binary
}

// SetNote keeps a fact, such as the result of tuning, wherever programs are kept.
func (c *Cache) SetNote(subject string, note []byte) {
	e := entry{Key: c.noteKey(subject), Binary: note}
	c.mu.Lock()
	c.imported[e.Key] = e
	c.mu.Unlock()
	if blob, err := seal(c.context.Device().Identity(), e); err == nil && c.disk != nil {
		c.disk.write(e.Key, blob)
	}
}
