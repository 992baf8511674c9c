package x86

import (
	"encoding/binary"
	"math/bits"
)

// encoding is an instruction whose operands have been sorted into their fields.
type encoding struct {
	*variant
	regs        [fieldCount]uint8
	rm          Operand
	immediate   int64
	memoryBytes uint8 // the size of the memory access, by which EVEX scales a short displacement
	tailBytes   uint8 // the size of the immediate
	mask        uint8
	zeroing     bool
	byteReg     bool // spl, bpl, sil or dil is named, which takes a REX prefix
}

func (a *Assembler) encode(v *variant, operands []Operand) {
	var e encoding
	e.variant = v
	e.place(operands)
	switch {
	case v.evex:
		a.code = e.appendEVEX(a.code)
	case v.has(hasVEX):
		a.code = e.appendVEX(a.code)
	default:
		a.code = e.appendLegacy(a.code)
	}
	a.code = append(a.code, v.opcode+e.regs[inOpcode]&7)
	if e.rm.class != 0 {
		a.modRM(&e)
	}
	tail := e.immediate | int64(e.regs[inImmediate])<<4
	for i := range e.tailBytes {
		a.code = append(a.code, byte(tail>>(8*i)))
	}
}

func (e *encoding) place(operands []Operand) {
	e.regs[inReg] = e.digit
	for i, s := range e.slots {
		o := &operands[i]
		// Copying the whole operand would wait for the small stores that have just built it.
		switch e.regs[s.field] = o.reg; s.field {
		case inRM:
			e.rm.value, e.rm.class, e.rm.reg, e.rm.index, e.rm.scale = o.value, o.class, o.reg, o.index, o.scale
		case inImmediate:
			e.immediate = o.value
		default:
		}
		e.mask |= o.mask
		e.zeroing = e.zeroing || o.zeroing
		e.byteReg = e.byteReg || o.is(isGPR) && s.bytes == 1 && o.reg >= 4
		switch {
		case s.field == inImmediate:
			e.tailBytes = max(s.bytes, 1)
		case o.is(isBroadcast) && e.has(broadcasts64):
			e.memoryBytes = 8
		case o.is(isBroadcast):
			e.memoryBytes = 4
		case o.is(isMemory | isGather):
			e.memoryBytes = s.width(e.length)
		}
	}
}

// extensions returns the R, X and B bits: the high bits of the register numbers, which live in the prefix.
func (e *encoding) extensions() byte {
	rm := &e.rm
	rxb := e.regs[inReg]>>3&1<<2 | e.regs[inOpcode]>>3
	switch {
	case rm.reg == poolBase:
		return rxb
	case rm.is(isMemory | isGather):
		return rxb | rm.index>>3&1<<1 | rm.reg>>3
	default:
		return rxb | rm.reg>>3
	}
}

func bit(set bool, position int) byte {
	if set {
		return 1 << position
	}
	return 0
}

func (e *encoding) appendLegacy(code []byte) []byte {
	if e.prefix != 0 {
		code = append(code, [...]byte{1: 0x66, 2: 0xf3, 3: 0xf2}[e.prefix])
	}
	if rex := bit(e.has(wide), 3) | e.extensions(); rex != 0 || e.byteReg {
		code = append(code, 0x40|rex)
	}
	return append(code, [...]string{"", "\x0f", "\x0f\x38", "\x0f\x3a"}[e.escape]...)
}

func (e *encoding) appendVEX(code []byte) []byte {
	rxb := e.extensions()
	last := ^e.regs[inVVVV]&15<<3 | bit(e.length == 32, 2) | e.prefix
	if rxb&3 == 0 && e.escape == 1 && !e.has(wide) {
		return append(code, 0xc5, bit(rxb == 0, 7)|last)
	}
	return append(code, 0xc4, ^rxb<<5|e.escape, bit(e.has(wide), 7)|last)
}

func (e *encoding) appendEVEX(code []byte) []byte {
	vvvv, rm := e.regs[inVVVV], &e.rm
	upperV := vvvv >= 16 || rm.is(isGather) && rm.index >= 16
	return append(code, 0x62,
		^e.extensions()<<5|bit(e.regs[inReg] < 16, 4)|e.escape,
		bit(e.has(wide|wideInEVEX), 7)|^vvvv&15<<3|4|e.prefix,
		bit(e.zeroing, 7)|e.length>>5<<5|bit(rm.is(isBroadcast), 4)|bit(!upperV, 3)|e.mask)
}

// modRM appends the ModRM byte and the address that follows it.
func (a *Assembler) modRM(e *encoding) {
	const direct, disp8, disp32, hasSIB, ripRelative = 0xc0, 0x40, 0x80, 4, 5
	reg, rm := e.regs[inReg]&7<<3, &e.rm
	if !rm.is(isMemory | isGather) {
		a.code = append(a.code, direct|reg|rm.reg&7)
		return
	}
	if rm.reg == poolBase {
		a.code = append(a.code, reg|ripRelative)
		a.poolUses = append(a.poolUses, len(a.code))
		a.append32(int(rm.value) - len(a.code) - 4 - int(e.tailBytes))
		return
	}
	var unit int
	if e.evex {
		unit = bits.TrailingZeros8(e.memoryBytes)
	}
	short := int8(rm.value >> unit)
	mode := byte(disp32)
	switch {
	case e.evex && e.has(longDisplacement):
	case rm.value == 0 && rm.reg&7 != ripRelative:
		mode = 0
	case int64(short)<<unit == rm.value:
		mode = disp8
	}
	switch {
	case rm.scale != 0:
		a.code = append(a.code, mode|reg|hasSIB, byte(bits.TrailingZeros8(rm.scale))<<6|rm.index&7<<3|rm.reg&7)
	case rm.reg&7 == hasSIB:
		a.code = append(a.code, mode|reg|hasSIB, hasSIB<<3|hasSIB)
	default:
		a.code = append(a.code, mode|reg|rm.reg&7)
	}
	switch mode {
	case disp8:
		a.code = append(a.code, byte(short))
	case disp32:
		a.append32(int(rm.value))
	}
}

func (a *Assembler) append32(value int) {
	a.code = binary.LittleEndian.AppendUint32(a.code, uint32(value))
}

// add32 adds delta to the 32-bit field at the given position.
func (a *Assembler) add32(position, delta int) {
	field := a.code[position:]
	binary.LittleEndian.PutUint32(field, binary.LittleEndian.Uint32(field)+uint32(delta))
}
