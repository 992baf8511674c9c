package expr

// list is values in order, with their places. Most programs are so short that a search beats a map.
type list struct {
	order  []Value
	places map[Value]int // once the list is long
}

const (
	usualList = 16
	shortList = 128
)

// place returns where v is, or -1.
func (l *list) place(v Value) int {
	if l.places != nil {
		if i, ok := l.places[v]; ok {
			return i
		}
		return -1
	}
	i := len(l.order) - 1
	for i >= 0 && l.order[i] != v { // arguments tend to be recent
		i--
	}
	return i
}

func (l *list) add(v Value) {
	if l.order == nil {
		l.order = make([]Value, 0, usualList)
	}
	l.order = append(l.order, v)
	if len(l.order) == shortList {
		l.places = make(map[Value]int, 2*shortList)
	}
	for i := len(l.places); l.places != nil && i < len(l.order); i++ {
		l.places[l.order[i]] = i
	}
}

func (l *list) clear() { l.order, l.places = l.order[:0], nil }

// Map holds something for each of some values, at less cost than a Go map. The zero Map is empty and ready.
type Map[T any] struct {
	keys  list
	items []T
}

// Get returns the item of v, if it has one.
func (m *Map[T]) Get(v Value) (item T, ok bool) {
	if i := m.keys.place(v); i >= 0 {
		return m.items[i], true
	}
	return item, false
}

// Add gives an item to a value that has none.
func (m *Map[T]) Add(v Value, item T) {
	if m.items == nil {
		m.items = make([]T, 0, usualList)
	}
	m.keys.add(v)
	m.items = append(m.items, item)
}

// Clear empties the map and keeps its memory.
func (m *Map[T]) Clear() {
	m.keys.clear()
	m.items = m.items[:0]
}
