package x86

import (
	"math"
	"strconv"
	"strings"
)

// Op is an instruction with all its operand forms.
type Op struct {
	name  string // "vex|evex" where the two encodings have different mnemonics
	forms []form
}

// field says where in an instruction an operand is encoded.
type field uint8

const (
	inReg       field = iota // ModRM.reg
	inRM                     // ModRM.rm, SIB and displacement
	inVVVV                   // the VEX or EVEX prefix
	inImmediate              // trailing bytes; for a register, the high half of one
	inOpcode                 // the opcode's low three bits
	fieldCount
)

// slot describes one operand of a form.
type slot struct {
	field   field
	accepts kind
	bytes   uint8 // a fixed width, or 0 when it follows the vector length
	shift   uint8 // 1 for half the vector length, 2 for a quarter
}

// slotLetters follows the opcode maps of Intel's manual. A letter may be followed by a width in bytes,
// by h for half the vector length, or by q for a quarter.
var slotLetters = map[byte]slot{
	'V': {field: inReg, accepts: kindVector},
	'H': {field: inVVVV, accepts: kindVector},
	'W': {field: inRM, accepts: kindVector | kindMemory},
	'U': {field: inRM, accepts: kindVector},
	'L': {field: inImmediate, accepts: kindVector},
	'M': {field: inRM, accepts: kindMemory},
	'S': {field: inRM, accepts: kindGather},
	'G': {field: inReg, accepts: kindGPR},
	'E': {field: inRM, accepts: kindGPR | kindMemory},
	'R': {field: inRM, accepts: kindGPR},
	'Z': {field: inOpcode, accepts: kindGPR},
	'K': {field: inReg, accepts: kindMask},
	'N': {field: inRM, accepts: kindMask},
	'I': {field: inImmediate, accepts: kindImmediate},
}

// width returns the operand's size in bytes at the given vector length.
func (s slot) width(length uint8) uint8 {
	if s.bytes != 0 {
		return s.bytes
	}
	return length >> s.shift
}

type trait uint16

const (
	hasVEX trait = 1 << iota
	hasEVEX
	wide         // the W bit is set
	wideInEVEX   // the W bit is set under EVEX only
	broadcasts32 // the memory operand may be one 32-bit element
	broadcasts64
	unmaskable
	atLeast256 // there is no 128-bit form
)

var traitWords = map[string]trait{
	"vex": hasVEX, "evex": hasEVEX, "avx": hasVEX | hasEVEX, "W1": wide, "evexW1": wideInEVEX,
	"b32": broadcasts32, "b64": broadcasts64, "nomask": unmaskable, "256+": atLeast256,
}

// The values that VEX and EVEX give to mandatory prefixes and opcode maps.
var (
	prefixWords = map[string]uint8{"66": 1, "F3": 2, "F2": 3}
	escapeWords = map[string]uint8{"0F": 1, "0F38": 2, "0F3A": 3}
)

// form is one row of the instruction table.
type form struct {
	slots  []slot
	traits trait
	prefix uint8
	escape uint8
	opcode uint8
	digit  uint8 // ModRM.reg when no operand is there
}

func (f *form) has(t trait) bool { return f.traits&t != 0 }

// table lists every instruction, so that none escapes the tests.
var table []*Op

// define builds an instruction from rows of the shape "operands: traits prefix map /digit opcode".
// The first row that fits is used.
func define(name string, rows ...string) *Op {
	op := &Op{name: name}
	for _, row := range rows {
		op.forms = append(op.forms, parseForm(row))
	}
	table = append(table, op)
	return op
}

func parseForm(row string) form {
	var f form
	operands, encoding, _ := strings.Cut(row, ":")
	for word := range strings.FieldsSeq(operands) {
		f.slots = append(f.slots, parseSlot(word))
	}
	words := strings.Fields(encoding)
	f.opcode = parseByte(words[len(words)-1], 16)
	for _, word := range words[:len(words)-1] {
		f.traits |= traitWords[word]
		f.prefix |= prefixWords[word]
		f.escape |= escapeWords[word]
		if digit, ok := strings.CutPrefix(word, "/"); ok {
			f.digit = parseByte(digit, 10)
		}
	}
	return f
}

func parseSlot(word string) slot {
	s := slotLetters[word[0]]
	switch width := word[1:]; width {
	case "":
	case "h":
		s.shift = 1
	case "q":
		s.shift = 2
	default:
		s.bytes = parseByte(width, 10)
	}
	return s
}

func parseByte(text string, base int) uint8 {
	n, err := strconv.ParseUint(text, base, 8)
	if err != nil {
		panic("x86: malformed instruction table: " + err.Error())
	}
	return uint8(n)
}

// shape is how a form is encoded for some operands.
type shape struct {
	length uint8 // vector length in bytes
	evex   bool
}

// match reports whether the form can encode the operands, and how.
func (f *form) match(operands []Operand) (shape, bool) {
	if len(operands) != len(f.slots) {
		return shape{}, false
	}
	sh := shape{length: 16, evex: f.traits&(hasVEX|hasEVEX) == hasEVEX}
	for i := range operands {
		o := &operands[i]
		if o.kind&f.slots[i].accepts == 0 || !o.wellFormed() {
			return sh, false
		}
		sh.length = max(sh.length, o.size)
		sh.evex = sh.evex || o.needsEVEX()
	}
	if sh.evex && !f.has(hasEVEX) || sh.length < 32 && f.has(atLeast256) {
		return sh, false
	}
	for i := range operands {
		o := &operands[i]
		if !f.fits(f.slots[i], o, sh.length) || o.mask != 0 && (i > 0 || f.has(unmaskable)) {
			return sh, false
		}
	}
	return sh, true
}

func (f *form) fits(s slot, o *Operand, length uint8) bool {
	switch o.kind {
	case kindVector:
		return o.size == max(s.width(length), 16)
	case kindGather:
		return o.size == length
	case kindMemory:
		return !o.broadcast || f.has(broadcasts32|broadcasts64)
	case kindImmediate:
		return f.fitsImmediate(s.bytes, o.value)
	default:
		return true
	}
}

func (f *form) fitsImmediate(bytes uint8, value int64) bool {
	switch {
	case bytes == 1 && f.has(hasVEX|hasEVEX):
		return value >= 0 && value <= math.MaxUint8
	case bytes == 1:
		return value == int64(int8(value))
	case bytes == 4:
		return value == int64(int32(value))
	default:
		return true
	}
}
