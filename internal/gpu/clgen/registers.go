package clgen

import "fmt"

// MostRegisters is what NVIDIA allows a work-item.
const MostRegisters = 255

// Registers returns the most that a work-item may use on NVIDIA, if a multiprocessor is to hold so many work-items.
func Registers(resident int) int {
	const registerFile, granule = 65536, 8
	return min(registerFile/resident/granule*granule, MostRegisters)
}

// LimitRegisters bounds those of a work-item, with an option that only NVIDIA's driver takes.
func (p *Program) LimitRegisters(most int) { p.Options += fmt.Sprint(" -cl-nv-maxrregcount=", most) }
