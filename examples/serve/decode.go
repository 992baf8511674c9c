package main

import (
	"bytes"
	"fmt"
	"image"
	"io"

	"github.com/disintegration/imaging"
)

const (
	maxUploadBytes = 32 << 20
	maxPixels      = 64 << 20
)

// decode reads an image the right way up. It looks at the size first, since a small file can hold a huge image.
func decode(r io.Reader) (image.Image, error) {
	data, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	size, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	if size.Width*size.Height > maxPixels {
		return nil, fmt.Errorf("%dx%d is more than %d pixels", size.Width, size.Height, maxPixels)
	}
	return imaging.Decode(bytes.NewReader(data), imaging.AutoOrientation(true))
}
