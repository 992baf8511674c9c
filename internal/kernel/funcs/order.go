package funcs

import "github.com/godnn/godnn/internal/kernel/expr"

// These compare by value. Their arguments have one type, or are a Long and a ULong, which no type holds both of.

func unsigned(x value) value { return x.Convert(expr.ULong) }

func isNegative(x value) value { return x.Less(x.Const(0)) }

func less(x, y value) value {
	if x.Type() == y.Type() {
		return x.Less(y)
	}
	return isNegative(x).Or(unsigned(x).Less(unsigned(y))).And(isNegative(y).Not())
}

func lessEqual(x, y value) value {
	if x.Type() == y.Type() {
		return x.LessEqual(y)
	}
	return less(y, x).Not()
}

func equal(x, y value) value {
	if x.Type() == y.Type() {
		return x.Equal(y)
	}
	return less(x, y).Or(less(y, x)).Not()
}

func least(x, y value) value {
	if x.Type() == y.Type() {
		return x.Min(y)
	}
	return less(x, y).Select(x.Convert(expr.Long), y.Convert(expr.Long))
}

func greatest(x, y value) value {
	if x.Type() == y.Type() {
		return x.Max(y)
	}
	return less(x, y).Select(unsigned(y), unsigned(x))
}
