package op

import (
	"cmp"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// BatchNorm normalizes each channel over the batch and space:
//
//	Dst[n, c, x] = Scale[c] * (Src[n, c, x] - Mean[c]) / √(Variance[c] + Epsilon) + Shift[c]
//
// Src and Dst are N×C×space, and the others have C elements. Scale and Shift are optional. Mean and Variance, the
// population form, are optional outputs that [Backward] needs.
type BatchNorm struct {
	Src, Scale, Shift, Mean, Variance, Dst tensor.Desc
	// GlobalStats makes Mean and Variance inputs.
	GlobalStats bool
	// Epsilon defaults to 1e-5.
	Epsilon float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (BatchNorm) Kind() string { return "batch_normalization" }

// norm points at the fields that the normalizations share.
type norm struct {
	src, scale, shift, mean, variance, dst *tensor.Desc
	global                                 bool
	epsilon                                *float32
	post                                   *Post
	quant                                  *Quant
}

func (n norm) visit(v visitor) {
	v.in(Src, n.src)
	v.in(Scale, n.scale)
	v.in(Shift, n.shift)
	v.result(n.dst, n.post, n.quant)
	*n.mean = v.desc(Operand{Mean, *n.mean, !n.global})
	*n.variance = v.desc(Operand{Variance, *n.variance, !n.global})
}

// resolve checks all but the scale and the shift.
func (n norm) resolve(centred bool, statistics ...int) error {
	if *n.epsilon = cmp.Or(*n.epsilon, 1e-5); !(*n.epsilon > 0) {
		return errs.Invalid("Epsilon is %v, but must be positive", *n.epsilon)
	}
	if !centred && !n.mean.IsZero() {
		return errs.Invalid("mean is given, but RMS normalization has none")
	}
	if n.global && (n.variance.IsZero() || centred && n.mean.IsZero()) {
		return errs.Invalid("GlobalStats is set, but mean or variance is missing")
	}
	return cmp.Or(inferOptional(Mean, n.mean, statistics...), inferOptional(Variance, n.variance, statistics...),
		n.post.result(n.dst, n.src.DType(), n.src.Dims()))
}

func (b *BatchNorm) fields() norm {
	return norm{&b.Src, &b.Scale, &b.Shift, &b.Mean, &b.Variance, &b.Dst, b.GlobalStats, &b.Epsilon, &b.Post, &b.Quant}
}

func (b BatchNorm) visit(v visitor) Op {
	b.fields().visit(v)
	return b
}

func (b BatchNorm) resolve() (Op, error) {
	if err := ranked(Src, b.Src, 2, tensor.MaxRank); err != nil {
		return nil, err
	}
	channels := b.Src.Dim(1)
	err := cmp.Or(shaped(Scale, b.Scale, channels), shaped(Shift, b.Shift, channels), b.fields().resolve(true, channels))
	return b, err
}

// LayerNorm normalizes over the last dimensions:
//
//	Dst[t, c] = Scale[t, c] * (Src[t, c] - Mean[t]) / √(Variance[t] + Epsilon) + Shift[t, c]
//
// Scale and Shift broadcast to Src, and usually have just those dimensions. Mean and Variance have the others. The
// fields are otherwise as in [BatchNorm].
type LayerNorm struct {
	Src, Scale, Shift, Mean, Variance, Dst tensor.Desc
	// Rank is the number of dimensions that are normalized, by default 1.
	Rank int
	// RMS takes the mean as zero, so that Variance is the mean square.
	RMS         bool
	GlobalStats bool
	Epsilon     float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (LayerNorm) Kind() string { return "layer_normalization" }

func (l *LayerNorm) fields() norm {
	return norm{&l.Src, &l.Scale, &l.Shift, &l.Mean, &l.Variance, &l.Dst, l.GlobalStats, &l.Epsilon, &l.Post, &l.Quant}
}

func (l LayerNorm) visit(v visitor) Op {
	l.fields().visit(v)
	return l
}

func (l LayerNorm) resolve() (Op, error) {
	if l.Rank = cmp.Or(l.Rank, 1); l.Rank < 0 {
		return nil, errs.Invalid("Rank is %d, but must be positive", l.Rank)
	}
	if err := ranked(Src, l.Src, l.Rank, tensor.MaxRank); err != nil {
		return nil, err
	}
	dims := l.Src.Dims()
	err := cmp.Or(broadcastsTo(Scale, l.Scale, dims), broadcastsTo(Shift, l.Shift, dims),
		l.fields().resolve(!l.RMS, dims[:len(dims)-l.Rank]...))
	return l, err
}

// GroupNorm normalizes each sample over space and each group g of consecutive channels:
//
//	Dst[n, c, x] = Scale[c] * (Src[n, c, x] - Mean[n, g]) / √(Variance[n, g] + Epsilon) + Shift[c]
//
// Mean and Variance are N×Groups. The fields are otherwise as in [BatchNorm].
type GroupNorm struct {
	Src, Scale, Shift, Mean, Variance, Dst tensor.Desc
	// Groups defaults to one for each channel, which is instance normalization.
	Groups      int
	GlobalStats bool
	Epsilon     float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (GroupNorm) Kind() string { return "group_normalization" }

func (g *GroupNorm) fields() norm {
	return norm{&g.Src, &g.Scale, &g.Shift, &g.Mean, &g.Variance, &g.Dst, g.GlobalStats, &g.Epsilon, &g.Post, &g.Quant}
}

func (g GroupNorm) visit(v visitor) Op {
	g.fields().visit(v)
	return g
}

func (g GroupNorm) resolve() (Op, error) {
	if err := ranked(Src, g.Src, 2, tensor.MaxRank); err != nil {
		return nil, err
	}
	channels := g.Src.Dim(1)
	if g.Groups = cmp.Or(g.Groups, max(channels, 0)); g.Groups < 0 || !divides(g.Groups, channels) {
		return nil, errs.Invalid("Groups is %d, which does not divide the channels of %v", g.Groups, g.Src)
	}
	err := cmp.Or(shaped(Scale, g.Scale, channels), shaped(Shift, g.Shift, channels),
		g.fields().resolve(true, g.Src.Dim(0), cmp.Or(g.Groups, channels)))
	return g, err
}

// LRN is local response normalization:
//
//	Dst[x] = Src[x] * (K + Alpha/cells * Σ over the window around x of Src²)^-Beta
//
// Src and Dst are N×C×space. The window reaches (Size-1)/2 back and Size/2 ahead, and cells is its volume even where
// an edge cuts it.
type LRN struct {
	Src, Dst tensor.Desc
	Size     int
	// WithinChannel lays the window along each spatial dimension, rather than along the channels.
	WithinChannel bool
	// Alpha, Beta and K have no defaults. The usual values are 1e-4, 0.75 and 1.
	Alpha, Beta, K float32

	Post Post
}

// Kind implements [Op].
func (LRN) Kind() string { return "lrn" }

func (l LRN) visit(v visitor) Op {
	v.in(Src, &l.Src)
	v.out(Dst, &l.Dst)
	l.Post.visit(v)
	return l
}

func (l LRN) resolve() (Op, error) {
	const maxSize = 1 << 16
	if l.Size < 1 || l.Size > maxSize {
		return nil, errs.Invalid("Size is %d, but must be from 1 to %d", l.Size, maxSize)
	}
	err := cmp.Or(ranked(Src, l.Src, 2, 5), l.Post.result(&l.Dst, l.Src.DType(), l.Src.Dims()))
	return l, err
}
