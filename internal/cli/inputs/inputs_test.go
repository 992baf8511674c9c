package inputs

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/jpeg"
	"image/png"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/cli/npy"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/tensor"
	"github.com/godnn/godnn/tensor/imagetensor"
)

func save(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// halves returns a 32x16 image, black on the left and white on the right.
func halves() image.Image {
	img := image.NewGray(image.Rect(0, 0, 32, 16))
	for i := range img.Pix {
		img.Pix[i] = byte(i % 32 / 16 * 255)
	}
	return img
}

func halvesPNG(t *testing.T) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := png.Encode(&file, halves()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestLoadConvertsOnlyValuesThatFit(t *testing.T) {
	for _, c := range []struct {
		value float64
		to    tensor.DType
		fits  bool
	}{
		{0.1, tensor.F32, true}, {math.NaN(), tensor.F16, true}, {math.Inf(-1), tensor.F32, true},
		{255, tensor.U8, true}, {-1 << 63, tensor.S64, true}, {1, tensor.Bool, true},
		{1e5, tensor.F16, false}, {256, tensor.U8, false}, {-1, tensor.U64, false}, {0.5, tensor.S32, false},
		{math.NaN(), tensor.S32, false}, {1 << 63, tensor.S64, false}, {2, tensor.Bool, false},
	} {
		x, _ := tensor.FromSlice([]float64{c.value}, 1)
		var file bytes.Buffer
		if err := npy.Write(&file, x); err != nil {
			t.Fatal(err)
		}
		got, notes, err := Load(save(t, "x.npy", file.Bytes()), tensor.Dense(c.to, tensor.Dynamic), imagetensor.Options{})
		if !c.fits {
			if err == nil || !strings.Contains(err.Error(), "does not fit") {
				t.Errorf("%+v: got error %v", c, err)
			}
		} else if err != nil || got.DType() != c.to || len(notes) != 1 ||
			!compare.Floats(got.At(0), c.value, compare.Tolerance{Abs: 1e-7}) {
			t.Errorf("%+v: got %v, %q, %v", c, got, notes, err)
		}
	}
}

func TestLoadFitsAnImageToTheInput(t *testing.T) {
	path := save(t, "a b=c.PNG", halvesPNG(t))
	for _, c := range []struct {
		want, got []int
		notes     int
	}{
		{[]int{-1, 3, -1, -1}, []int{1, 3, 16, 32}, 0},
		{[]int{-1, -1, -1, 3}, []int{1, 16, 32, 3}, 0},
		{[]int{-1, -1, -1, -1}, []int{1, 3, 16, 32}, 0},
		{[]int{2, 1, 8, 8}, []int{2, 1, 8, 8}, 2},
		{[]int{1, 3, 8, -1}, []int{1, 3, 8, 16}, 1},
		{[]int{8, 10, 1}, []int{8, 10, 1}, 1},
		{[]int{-1, 16, 32}, []int{1, 16, 32}, 0},
		{[]int{16, 32}, []int{16, 32}, 0},
	} {
		got, notes, err := Load(path, tensor.Dense(tensor.U8, c.want...), imagetensor.Options{})
		if err != nil || !got.Desc().Equal(tensor.Dense(tensor.U8, c.got...)) || len(notes) != c.notes {
			t.Errorf("%v: got %v, %q, %v", c.want, got, notes, err)
		} else if first, last := got.At(0), got.At(got.Len()-1); first != 0 || last != 255 {
			t.Errorf("%v: the corners are %v and %v", c.want, first, last)
		}
	}
}

func TestLoadTurnsAJPEGUpright(t *testing.T) {
	var plain bytes.Buffer
	if err := jpeg.Encode(&plain, halves(), nil); err != nil {
		t.Fatal(err)
	}
	// An XMP segment, and an EXIF one with one tag: orientation 6, a quarter turn clockwise.
	const segments = "\xff\xe1\x00\x23http://ns.adobe.com/xap/1.0/\x00<x/>" +
		"\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08" +
		"\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00"
	path := save(t, "photo.jpg", slices.Insert(plain.Bytes(), 2, []byte(segments)...))
	got, _, err := Load(path, tensor.Dense(tensor.F32, -1, -1), imagetensor.Options{})
	if err != nil || !slices.Equal(got.Dims(), []int{32, 16}) {
		t.Fatalf("got %v, %v", got, err)
	}
	if topRight, bottomLeft := got.At(15), got.At(31*16); topRight > 2 || bottomLeft < 253 {
		t.Errorf("top right is %v and bottom left is %v; want black above white", topRight, bottomLeft)
	}
}

func TestLoadNamesTheFileAndTheFault(t *testing.T) {
	good := halvesPNG(t)
	huge := slices.Clone(good)
	binary.BigEndian.PutUint32(huge[16:], 1<<20)
	binary.BigEndian.PutUint32(huge[29:], crc32.ChecksumIEEE(huge[12:29]))
	pair := []byte("\x08\x02\x10\x02\x4a\x02\x07\x09") // A TensorProto of two bytes.
	rgb := tensor.Dense(tensor.S8, 1, 3, 8, 8)
	for _, c := range []struct {
		name    string
		file    []byte
		want    tensor.Desc
		message string
	}{
		{"x.npy", nil, rgb, "empty"},
		{"x.pb", []byte("version https://git-lfs.github.com/spec/v1\n"), rgb, "Git LFS"},
		{"x.jpg", []byte("\n<!DOCTYPE html>"), rgb, "HTML page"},
		{"x.pb", pair, rgb, "holds u8[2], but the input needs s8[1x3x8x8]"},
		{"x.txt", []byte("1 2 3"), rgb, "not a .npy"},
		{"x.png", good[:50], rgb, "damaged png"},
		{"x.png", huge, rgb, "over the limit"},
		{"x.png", good, rgb, "does not fit"},
		{"x.png", good, tensor.Dense(tensor.F32, 1, 5, 8, 8), "cannot fill"},
		{"x.png", good, tensor.Dense(tensor.F32, -1, 784), "cannot fill"},
		{"x.png", good, tensor.Dense(tensor.F32, 1, 784), "cannot fill"},
	} {
		path := save(t, c.name, c.file)
		_, _, err := Load(path, c.want, imagetensor.Options{})
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), c.message) {
			t.Errorf("got %v, want %q", err, c.message)
		}
	}
}

func TestAssign(t *testing.T) {
	odd := save(t, "lr=0.1 run.npy", nil)
	for _, c := range []struct {
		args, names []string
		want        map[string]string
	}{
		{[]string{odd}, []string{"x"}, map[string]string{"x": odd}},
		{[]string{"a=b=c", "a=c=d e"}, []string{"a=b", "a"}, map[string]string{"a=b": "c", "a": "c=d e"}},
		{[]string{"y=f.npy"}, []string{"x"}, nil},
		{[]string{"f.npy"}, []string{"x", "y"}, nil},
		{[]string{"f.npy", "x=g.npy"}, []string{"x"}, nil},
	} {
		if got, err := Assign(c.args, c.names); !maps.Equal(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%q: got %q, %v; want %q", c.args, got, err, c.want)
		}
	}
}

func TestRandomIsSeededAndInRange(t *testing.T) {
	for dtype, want := range map[tensor.DType][2]float64{tensor.S64: {0, 1}, tensor.S8: {-128, 127}, tensor.Bool: {0, 1}} {
		x, _ := Random(tensor.Dense(dtype, 4000), 1)
		var got [2]float64
		for i := range x.Len() {
			got = [2]float64{min(got[0], x.At(i)), max(got[1], x.At(i))}
		}
		if got != want {
			t.Errorf("%v: the values span %v, want %v", dtype, got, want)
		}
	}
	draw := func(seed uint64) []byte {
		x, _ := Random(tensor.Dense(tensor.F32, 8), seed)
		return x.Bytes()
	}
	if !bytes.Equal(draw(1), draw(1)) || bytes.Equal(draw(1), draw(2)) {
		t.Error("the values must depend on the seed, and on nothing else")
	}
}
