package main

import (
	"image"
	"math"
	"math/rand/v2"
	"strconv"

	"golang.org/x/image/draw"
	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/gobold"
	"golang.org/x/image/font/gofont/goitalic"
	"golang.org/x/image/font/gofont/gomono"
	"golang.org/x/image/font/gofont/gomonobolditalic"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/f64"
	"golang.org/x/image/math/fixed"
)

// side is the width and height of a picture.
const side = 24

// digits draws distorted pictures of digits.
type digits struct {
	glyphs [classes][]*image.RGBA
	random *rand.Rand
}

func newDigits() (*digits, error) {
	d := &digits{random: rand.New(rand.NewPCG(1, 2))}
	for _, file := range [][]byte{goregular.TTF, gobold.TTF, goitalic.TTF, gomono.TTF, gomonobolditalic.TTF} {
		typeface, err := opentype.Parse(file)
		if err != nil {
			return nil, err
		}
		face, err := opentype.NewFace(typeface, &opentype.FaceOptions{Size: 21, DPI: 72})
		if err != nil {
			return nil, err
		}
		for digit := range classes {
			glyph := image.NewRGBA(image.Rect(0, 0, side, side))
			pen := font.Drawer{Dst: glyph, Src: image.White, Face: face, Dot: fixed.P(6, 20)}
			pen.DrawString(strconv.Itoa(digit))
			d.glyphs[digit] = append(d.glyphs[digit], glyph)
		}
	}
	return d, nil
}

// draw fills pixels with a batch of noisy pictures, and returns their digits.
func (d *digits) draw(pixels []float32) []int {
	labels, picture := make([]int, batch), image.NewRGBA(image.Rect(0, 0, side, side))
	for i := range labels {
		labels[i] = d.random.IntN(classes)
		glyphs := d.glyphs[labels[i]]
		clear(picture.Pix)
		draw.ApproxBiLinear.Transform(picture, d.distortion(), glyphs[d.random.IntN(len(glyphs))], picture.Rect, draw.Src, nil)
		for p := range side * side {
			pixels[i*side*side+p] = float32(picture.Pix[4*p])/255 + float32(d.within(0.3))
		}
	}
	return labels
}

func (d *digits) within(limit float64) float64 { return limit * (2*d.random.Float64() - 1) }

// distortion turns, stretches and shears a picture about its centre, and moves it.
func (d *digits) distortion() f64.Aff3 {
	const centre = side / 2
	sin, cos := math.Sincos(d.within(0.35))
	width, height, shear := 1+d.within(0.25), 1+d.within(0.2), d.within(0.25)
	xx, xy, yx, yy := width*cos, shear-height*sin, width*sin, height*cos
	return f64.Aff3{xx, xy, centre*(1-xx-xy) + d.within(3), yx, yy, centre*(1-yx-yy) + d.within(2.5)}
}
