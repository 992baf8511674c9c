package tensor

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

var (
	tagPattern   = regexp.MustCompile(`^([a-zA-Z]*)((?:[0-9]{1,9}[a-z])*)$`)
	blockPattern = regexp.MustCompile(`([0-9]+)([a-z])`)
)

// alphabets list the letters that tags may use, each in logical order. The first that has all the letters of a tag
// is the one it is read in.
var alphabets = []string{
	"abcdefghijkl",
	"tnc",   // sequences
	"ncdhw", // activations
	"goidhw",
	"ldnc", "ldigo", // recurrent states and weights
}

// Tagged describes a dense tensor by a format tag of oneDNN.
//
// The letters a to l name the dimensions, and the tag lists them outermost first: "acdb" is channels-last. A
// capital marks a blocked dimension, and its blocks follow, outermost first: "aBcd16b" is [N][C/16][H][W][16].
// An x stands for all the dimensions not named ("axb"). The usual names, such as "nhwc", "hwio", "nChw16c" and
// "ldgoi", work too, and so does "any".
func Tagged(t DType, tag string, dims ...int) Desc {
	if tag == "any" || len(dims) > MaxRank {
		return Any(t, dims...)
	}
	parts := tagPattern.FindStringSubmatch(tag)
	if parts == nil {
		return failed("%q is not a format tag", tag)
	}
	letters, order := tagOrder(strings.ToLower(parts[1]), len(dims))
	if !isPermutation(order, len(dims)) {
		return failed("tag %q does not name each of %d dimensions once", tag, len(dims))
	}
	var blocks []Block
	for _, block := range blockPattern.FindAllStringSubmatch(parts[2], -1) {
		size, _ := strconv.Atoi(block[1]) // the pattern admits only digits that fit
		if !strings.Contains(parts[1], strings.ToUpper(block[2])) {
			return failed("tag %q has a block on %s, which is not a capital in it", tag, block[2])
		}
		blocks = append(blocks, Block{strings.Index(letters, block[2]), size})
	}
	for _, letter := range parts[1] {
		if unicode.IsUpper(letter) && !strings.ContainsRune(parts[2], unicode.ToLower(letter)) {
			return failed("tag %q gives no block for %c", tag, letter)
		}
	}
	return Blocked(t, dims, order, blocks...)
}

// tagOrder returns the letter of each axis, and the axes in the order that a tag without blocks gives.
func tagOrder(tag string, rank int) (letters string, order []int) {
	if strings.Contains(tag, "x") {
		// A tag with a wildcard also fits ranks too low for its letters: "abx" describes a vector.
		letters = alphabets[0][:rank]
		tag = keep(strings.Replace(tag, "x", drop(letters, tag), 1), letters+"mnopqrstuvwxyz")
	} else if i := slices.IndexFunc(alphabets, func(a string) bool { return fits(a, tag) }); i >= 0 {
		letters = keep(alphabets[i], tag)
	}
	for _, letter := range tag {
		order = append(order, strings.IndexRune(letters, letter))
	}
	return letters, order
}

func fits(alphabet, tag string) bool {
	if alphabet == alphabets[0] {
		alphabet = alphabet[:min(len(tag), len(alphabet))]
	}
	return drop(tag, alphabet) == ""
}

// keep returns the letters of s that are in set.
func keep(s, set string) string { return drop(s, drop(s, set)) }

// drop returns the letters of s that are not in set.
func drop(s, set string) string {
	return string(slices.DeleteFunc([]rune(s), func(r rune) bool { return strings.ContainsRune(set, r) }))
}

// Tag returns the format tag of the layout, in the letters a to l, or "any". It leaves out any gaps between elements.
func (d Desc) Tag() string {
	l := d.get()
	if l.any {
		return "any"
	}
	var outer, inner []byte
	for _, b := range l.blocks[:l.numBlocks] {
		inner = append(strconv.AppendInt(inner, int64(b.Size), 10), byte('a'+b.Axis))
	}
	for _, axis := range l.order[:l.rank] {
		letter := 'a' + axis
		if slices.Contains(inner, letter) {
			letter = 'A' + axis
		}
		outer = append(outer, letter)
	}
	return string(outer) + string(inner)
}
