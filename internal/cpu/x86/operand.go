package x86

// kind is the sort of an operand. Each is one bit, so that a slot can accept several.
type kind uint8

const (
	kindGPR kind = 1 << iota
	kindVector
	kindMask
	kindMemory
	kindGather // memory indexed by a vector
	kindImmediate
)

// poolBase stands in for the base register of an operand that lies in the constant pool.
const poolBase = 0xff

// Operand is a register, a memory reference or an immediate.
// General registers and memory have no size of their own: the instruction decides it.
type Operand struct {
	// The fields are in groups of at most four, which lets the compiler keep them all in registers.
	value int64 // immediate or displacement
	register
	indexing
	modifiers
}

type register struct {
	kind kind
	reg  uint8 // the register, or the base of an address
	size uint8 // bytes in a vector register, or in the index of a gather
}

type indexing struct {
	index uint8
	scale uint8 // 0 when there is no index
}

type modifiers struct {
	mask               uint8
	zeroing, broadcast bool
}

// GPR is the number of a general register.
type GPR uint8

// The general registers.
const (
	RAX GPR = iota
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R8
	R9
	R10
	R11
	R12
	R13
	R14
	R15
)

// Reg returns a general register.
func Reg(r GPR) Operand { return Operand{register: register{kind: kindGPR, reg: uint8(r)}} }

// Vector returns the narrowest form (xmm, ymm or zmm) of vector register n that holds size bytes.
func Vector(n, size int) Operand {
	return Operand{register: register{kindVector, uint8(n), uint8(max(size, 16))}}
}

// K returns mask register n.
func K(n int) Operand { return Operand{register: register{kind: kindMask, reg: uint8(n)}} }

// Imm returns an immediate.
func Imm(value int64) Operand { return Operand{value: value, register: register{kind: kindImmediate}} }

// Mem returns the memory at base+disp.
func Mem(base GPR, disp int32) Operand {
	return Operand{value: int64(disp), register: register{kind: kindMemory, reg: uint8(base)}}
}

// Indexed adds index*scale to an address. The index is a general register, or a vector for a gather.
func (o Operand) Indexed(index Operand, scale int) Operand {
	o.index, o.scale = index.reg, uint8(scale)
	if index.kind == kindVector {
		o.kind, o.size = kindGather, index.size
	}
	return o
}

// Broadcast makes a memory source one element that is repeated in every lane.
func (o Operand) Broadcast() Operand {
	o.broadcast = true
	return o
}

// Masked makes a destination keep its old lanes where mask register k is clear.
func (o Operand) Masked(k int) Operand {
	o.mask = uint8(k)
	return o
}

// Zeroed makes a destination zero where mask register k is clear.
func (o Operand) Zeroed(k int) Operand {
	o.mask, o.zeroing = uint8(k), true
	return o
}

// Resized returns the narrowest form of a vector register that holds size bytes. Other operands are unchanged.
func (o Operand) Resized(size int) Operand {
	if o.kind == kindVector {
		o.size = uint8(max(size, 16))
	}
	return o
}

func (o *Operand) isMemory() bool { return o.kind&(kindMemory|kindGather) != 0 }

// needsEVEX reports whether VEX has no way to say o.
func (o *Operand) needsEVEX() bool {
	return o.size == 64 || o.mask != 0 || o.broadcast ||
		o.kind == kindVector && o.reg >= 16 || o.kind == kindGather && o.index >= 16
}

// wellFormed reports whether any instruction could encode o.
func (o *Operand) wellFormed() bool {
	if o.mask > 7 || o.zeroing && (o.mask == 0 || o.kind != kindVector) || o.broadcast && o.kind != kindMemory {
		return false
	}
	if o.scale == 0 {
		return o.reg < 32 || o.reg == poolBase
	}
	scalable := o.scale <= 8 && o.scale&(o.scale-1) == 0
	return scalable && o.reg < 16 && (o.kind == kindGather || GPR(o.index) != RSP)
}
