package imagetensor_test

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"image/jpeg"
	"image/png"
	"slices"
	"strings"
	"testing"

	"golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
	"github.com/godnn/godnn/tensor/imagetensor"
)

const (
	stored     = "abc def"
	exifHeader = "Exif\x00\x00"
	xmpHeader  = "http://ns.adobe.com/xap/1.0/\x00"
)

// shown is how each orientation shows the stored picture, as in Pillow's ImageOps.exif_transpose. 0 and 9 are invalid.
var shown = []string{stored, stored, "cba fed", "fed cba", "def abc", "ad be cf", "da eb fc", "fc eb da", "cf be ad", stored}

// picture returns rows of flat 8x8 blocks, which a JPEG keeps exactly.
func picture(letters string) image.Image {
	rows := strings.Fields(letters)
	img := image.NewGray(image.Rect(0, 0, 8*len(rows[0]), 8*len(rows)))
	for i := range img.Pix {
		img.Pix[i] = 40 * (rows[i/img.Stride/8][i%img.Stride/8] - 'a')
	}
	return img
}

func exif(orientation int) string {
	const header = "MM\x00\x2a\x00\x00\x00\x08"
	return fmt.Sprintf(header+"\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00%c\x00\x00\x00\x00\x00\x00", orientation)
}

func xmp(orientation int) string {
	return fmt.Sprintf(`<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%d"/></rdf:RDF></x:xmpmeta>`, orientation)
}

func segment(marker byte, data string) string {
	return string(binary.BigEndian.AppendUint16([]byte{0xff, marker}, uint16(len(data)+2))) + data
}

func app1(data string) string { return segment(0xe1, data) }

func jpegWith(segments string) []byte {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, picture(stored), &jpeg.Options{Quality: 100})
	return slices.Insert(file.Bytes(), 2, []byte(segments)...)
}

func pngWith(img image.Image, kind, data string) []byte {
	var file bytes.Buffer
	_ = png.Encode(&file, img)
	chunk := append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), kind+data...)
	const afterHeader = 33
	return slices.Insert(file.Bytes(), afterHeader, binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk[4:]))...)
}

// tiffWith turns the tag for the resolution's unit into one for the orientation.
func tiffWith(orientation int) []byte {
	var file bytes.Buffer
	_ = tiff.Encode(&file, picture(stored), nil)
	const entry = 12
	data := file.Bytes()
	at := bytes.LastIndex(data, []byte("\x28\x01\x03\x00"))
	data = slices.Delete(data, at, at+entry)
	at = bytes.LastIndex(data, []byte("\x15\x01\x03\x00")) // tags are in order
	return slices.Insert(data, at, fmt.Appendf(nil, "\x12\x01\x03\x00\x01\x00\x00\x00%c\x00\x00\x00", orientation)...)
}

func deflate(text string) string {
	var out strings.Builder
	w := zlib.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func checkDecode(file []byte, want image.Image, tol compare.Tolerance) error {
	got, err := imagetensor.Decode(file)
	if err != nil {
		return err
	}
	pixels := func(img image.Image) *tensor.Tensor { return testenv.Must(imagetensor.FromImage(img, options{})) }
	return compare.Tensors(pixels(got), pixels(want), tol)
}

func TestDecodeTurnsAnImageUpright(t *testing.T) {
	for o, want := range shown {
		profile := fmt.Sprintf("\nexif\n      32\n%x\n%x\n", exifHeader, exif(o))
		for name, file := range map[string][]byte{
			"JPEG":                  jpegWith(app1(exifHeader + exif(o))),
			"JPEG with broken XMP":  jpegWith(app1(xmpHeader+"<<") + app1(exifHeader+exif(o))),
			"JPEG with XMP first":   jpegWith(app1(xmpHeader+xmp(min(o, 1))) + app1(exifHeader+exif(o))),
			"JPEG with XMP alone":   jpegWith(app1(xmpHeader + xmp(o))),
			"JPEG with broken EXIF": jpegWith(app1(exifHeader+"MM") + app1(xmpHeader+xmp(o))),
			"JPEG with fill bytes":  jpegWith("\xff" + app1(exifHeader+exif(o))),
			"JPEG with a second":    append(jpegWith(app1(xmpHeader+xmp(o))), jpegWith(app1(exifHeader+exif(3)))...),
			"PNG":                   pngWith(picture(stored), "eXIf", exif(o)),
			"PNG with XMP":          pngWith(picture(stored), "iTXt", "XML:com.adobe.xmp\x00\x00\x00\x00\x00"+xmp(o)),
			"PNG with text":         pngWith(picture(stored), "tEXt", "Raw profile type exif\x00"+profile),
			"PNG with zipped text":  pngWith(picture(stored), "zTXt", "Raw profile type exif\x00\x00"+deflate(profile)),
			"TIFF":                  tiffWith(o),
		} {
			if err := checkDecode(file, picture(want), compare.Exact); err != nil {
				t.Errorf("%s, orientation %d: %v", name, o, err)
			}
		}
	}
}

func TestTurningKeepsDepthAndAlpha(t *testing.T) {
	pix := []byte{1, 2, 3, 4, 5, 6, 255, 255, 200, 8, 100, 10, 11, 12, 128, 14}
	row := &image.NRGBA64{Rect: image.Rect(0, 0, 2, 1), Stride: 16, Pix: pix}
	column := &image.NRGBA64{Rect: image.Rect(0, 0, 1, 2), Stride: 8, Pix: pix}
	testenv.Check(t, checkDecode(pngWith(row, "eXIf", exif(6)), column, compare.Exact))
}

func TestDecodeLossyWebP(t *testing.T) {
	// libwebp's frame for the picture "af", which is 16x8 and runs from 0 to 200.
	const frame = "\x30\x01\x00\x9d\x01\x2a\x10\x00\x08\x00\x00\x80\x08\x25\xa4\x00\x03\x70\x00\xfe\xf8\x6a\x7f\xff\xfd\x6f" +
		"\xac\x00\x00\x00"
	chunk := func(kind, data string) string {
		return string(binary.LittleEndian.AppendUint32([]byte(kind), uint32(len(data)))) + data + "\x00"[:len(data)%2]
	}
	for _, header := range []string{"", exifHeader} {
		file := chunk("RIFF", "WEBP"+chunk("VP8X", "\x08\x00\x00\x00\x0f\x00\x00\x07\x00\x00")+
			chunk("VP8 ", frame)+chunk("EXIF", header+exif(8)))
		if err := checkDecode([]byte(file), picture("f a"), compare.Tolerance{Abs: 2}); err != nil {
			t.Errorf("with the header %q: %v", header, err)
		}
	}
}

// progressiveJPEG returns a valid flat picture of two MCUs, with a restart after every MCU of each scan.
func progressiveJPEG(lumaSampling byte) []byte {
	const zero = "\x7f" // a DC difference of 0, or the end of a block, and padding
	side := lumaSampling & 0xf
	scan := func(header string, blocks byte) string {
		data := []byte(segment(0xda, header) + zero)
		for i := range blocks - 1 {
			data = append(data, 0xff, 0xd0+i%8, zero[0])
		}
		return string(data)
	}
	oneCode := "\x01" + strings.Repeat("\x00", 16)
	return []byte("\xff\xd8" + segment(0xdb, "\x00"+strings.Repeat("\x01", 64)) +
		segment(0xc2, string([]byte{8, 0, 8 * side, 0, 16 * side, 3, 1, lumaSampling, 0, 2, 0x11, 0, 3, 0x11, 0})) +
		segment(0xc4, "\x00"+oneCode+"\x10"+oneCode) + segment(0xdd, "\x00\x01") +
		scan("\x01\x01\x00\x00\x00\x00", 2*side*side) + scan("\x01\x02\x00\x00\x00\x00", 2) + scan("\x01\x03\x00\x00\x00\x00", 2) +
		scan("\x01\x01\x00\x01\x3f\x00", 2*side*side) + "\xff\xd9")
}

func TestDecodeNamesTheTrueCause(t *testing.T) {
	grey := &image.Gray{Rect: image.Rect(0, 0, 16, 8), Stride: 16, Pix: bytes.Repeat([]byte{128}, 128)}
	testenv.Check(t, checkDecode(progressiveJPEG(0x11), grey, compare.Exact))

	subsampled := progressiveJPEG(0x22)
	reframed := func(frame string) []byte {
		return bytes.Replace(jpegWith(""), []byte("\xff\xc0\x00\x0b\x08"), []byte(frame), 1)
	}
	for _, c := range []struct {
		file []byte
		kind error
		want string
	}{
		{subsampled, errs.ErrUnsupported, "restart markers in a progressive JPEG"},
		{subsampled[:len(subsampled)-5], errs.ErrInvalid, "damaged"},
		{reframed("\xff\xc9\x00\x0b\x08"), errs.ErrUnsupported, "arithmetic coding"},
		{reframed("\xff\xc1\x00\x0b\x0c"), errs.ErrUnsupported, "precision"},
		{nil, image.ErrFormat, "unknown format"},
	} {
		if _, err := imagetensor.Decode(c.file); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %v with %q", err, c.kind, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(progressiveJPEG(0x22))
	f.Add(pngWith(picture(stored), "tEXt", "Raw profile type exif\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		if img, err := imagetensor.Decode(file); (img == nil) == (err == nil) {
			t.Errorf("got %T and %v", img, err)
		}
	})
}
