package imagetensor

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/hex"
	"fmt"
	"image"
	"io"
	"strconv"

	"github.com/bep/imagemeta"
	"golang.org/x/image/draw"
	"golang.org/x/image/math/f64"
)

var metadataFormats = map[string]imagemeta.ImageFormat{
	"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "tiff": imagemeta.TIFF, "webp": imagemeta.WebP,
}

// orientation returns a file's EXIF orientation, or else its XMP one, or 0.
func orientation(file []byte, format string) int {
	return cmp.Or(
		readOrientation(file, metadataFormats[format], imagemeta.EXIF),
		readOrientation(irregularEXIF(file, format), imagemeta.TIFF, imagemeta.EXIF),
		readOrientation(file, metadataFormats[format], imagemeta.XMP),
	)
}

// readOrientation reads one source, so that damage to another cannot hide it.
func readOrientation(file []byte, format imagemeta.ImageFormat, source imagemeta.Source) (value int) {
	// Viewers show an image as it is stored if its metadata cannot be read, so that is no error.
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(file), ImageFormat: format, Sources: source,
		HandleTag: func(tag imagemeta.TagInfo) error {
			if tag.Tag != "Orientation" || tag.Namespace != "IFD0" && tag.Namespace != "http://ns.adobe.com/tiff/1.0/" {
				return nil
			}
			value, _ = strconv.Atoi(fmt.Sprint(tag.Value)) // an integer of any width, or XMP's text
			return imagemeta.ErrStopWalking
		},
	})
	return value
}

// irregularEXIF returns EXIF that Pillow honours and imagemeta passes over: after fill bytes in a JPEG, in a WebP with
// the header that it has in a JPEG, or as text in a PNG.
func irregularEXIF(file []byte, format string) []byte {
	switch format {
	case "jpeg":
		if bytes.Index(file, exifHeader) > bytes.Index(file, []byte{markerPrefix, startOfScan}) {
			return nil // it belongs to a second picture
		}
	case "png":
		return bytes.TrimPrefix(rawProfile(file), exifHeader)
	case "webp":
	default:
		return nil
	}
	_, exif, _ := bytes.Cut(file, exifHeader)
	return exif
}

var exifHeader = []byte("Exif\x00\x00")

// rawProfile returns the EXIF of a PNG's text chunk, as ImageMagick writes it: a name, a length and hexadecimal lines.
func rawProfile(file []byte) []byte {
	const maxText = 1 << 20
	before, text, _ := bytes.Cut(file, []byte("Raw profile type exif\x00"))
	if bytes.HasSuffix(before, []byte("zTXt")) {
		inflated, err := zlib.NewReader(bytes.NewReader(bytes.TrimPrefix(text, []byte{0})))
		if err != nil {
			return nil
		}
		text, _ = io.ReadAll(io.LimitReader(inflated, maxText))
	}
	words := bytes.Fields(text[:min(len(text), maxText)])
	exif, _ := hex.AppendDecode(nil, bytes.Join(words[min(len(words), 2):], nil)) // up to the chunk's end
	return exif
}

// upright undoes an EXIF orientation.
func upright(img image.Image, format string, orientation int) image.Image {
	bounds := img.Bounds()
	left, top, right, bottom := float64(bounds.Min.X), float64(bounds.Min.Y), float64(bounds.Max.X), float64(bounds.Max.Y)
	toUpright, ok := map[int]f64.Aff3{
		2: {-1, 0, right, 0, 1, -top},    // mirrored
		3: {-1, 0, right, 0, -1, bottom}, // a half turn
		4: {1, 0, -left, 0, -1, bottom},  // flipped
		5: {0, 1, -top, 1, 0, -left},     // transposed
		6: {0, -1, bottom, 1, 0, -left},  // a quarter turn clockwise
		7: {0, -1, bottom, -1, 0, right}, // transposed about the other diagonal
		8: {0, 1, -top, -1, 0, right},    // a quarter turn anticlockwise
	}[orientation]
	if !ok {
		return img
	}
	size := bounds.Size()
	if swapsAxes := toUpright[0] == 0; swapsAxes {
		size.X, size.Y = size.Y, size.X
	}
	var out draw.Image
	if format == "jpeg" { // opaque, with 8-bit samples
		out = image.NewRGBA(image.Rectangle{Max: size})
	} else {
		out = image.NewRGBA64(image.Rectangle{Max: size})
	}
	draw.NearestNeighbor.Transform(out, toUpright, img, bounds, draw.Src, nil)
	return out
}
