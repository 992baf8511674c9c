package formula

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
)

// maxPrinted is the longest formula that still helps a reader.
const maxPrinted = 256

// String returns the formula, or if that is long a name made of its digest.
func (d Expr) String() string {
	if name, ok := d.Symbol(); ok {
		return name
	}
	if text := d.text(); text != "" && len(text) <= maxPrinted {
		return text
	}
	return fmt.Sprintf("size#%08x", d.digest()>>32)
}

// IsLong reports whether d has a group, or would take thousands of characters to write.
func (d Expr) IsLong() bool {
	_, isShort := d.monomials().size()
	return !isShort
}

// isLong reports whether a is a function that is not written out.
func (a *atom) isLong() bool { return a.isFunction() && a.text == "" }

// text writes d out, or returns nothing if it is not short.
func (d Expr) text() string {
	if d.terms == nil {
		return strconv.Itoa(d.constant)
	}
	p := d.monomials()
	if _, isShort := p.size(); !isShort {
		return ""
	}
	var text strings.Builder
	for i, m := range p {
		if i > 0 && m.coefficient > 0 {
			text.WriteByte('+')
		}
		separator := ""
		switch {
		case m.coefficient == -1 && m.factors != nil:
			text.WriteByte('-')
		case m.coefficient != 1 || m.factors == nil:
			text.WriteString(strconv.Itoa(m.coefficient))
			separator = "*"
		}
		for f := m.factors; f != nil; f, separator = f.next, "*" {
			text.WriteString(separator)
			text.WriteString(f.atom.text)
		}
	}
	return text.String()
}

// text writes out a function of arguments with the given texts, or returns nothing if it is not short.
func (k kind) text(left, right string) string {
	if k == group || left == "" || right == "" || len(left)+len(right) > maxText {
		return ""
	}
	name := [...]string{quotient: "div", minimum: "min", maximum: "max", broadcast: "broadcast"}[k]
	return name + "(" + left + "," + right + ")"
}

// A digest names and orders expressions. Equality never relies on one.
func (d Expr) digest() uint64 {
	digest := mix(0, uint64(d.constant))
	for t := d.terms; t != nil; t = t.next {
		digest = mix(digest, uint64(t.coefficient))
		for f := t.factors; f != nil; f = f.next {
			digest = mix(digest, f.atom.digest)
		}
	}
	return digest
}

func mix(digest, word uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	digest = (digest*golden + word + 1) * golden
	return digest ^ digest>>32
}

func digestText(text string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text))
	return hash.Sum64()
}
