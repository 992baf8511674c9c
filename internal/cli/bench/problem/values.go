package problem

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A checker accepts one value of an option and returns its canonical spelling.
type checker func(string) (string, error)

const dataTypes = "f32 f16 bf16 f64 s64 s32 s8 u8 s4 u4 f8_e5m2 f8_e4m3 f4_e2m1 f4_e3m0 e8m0 boolean"

var (
	dataType     = oneOf(dataTypes)
	numberValue  = parses(parseNumber)
	integerValue = parses(parseInteger)
	tagValue     = matching(`^[a-zA-Z][a-zA-Z0-9]*$`, "a memory tag")
	plainText    = matching(`^[\w:+.-]+$`, "made of letters, digits and :+.-")

	// kindPrefix and longNames turn the names in oneDNN's API and verbose lines into benchdnn's.
	kindPrefix = regexp.MustCompile(
		`^((de)?convolution|eltwise|binary|pooling|reduction|resampling|lrn|(uni|bi)directional)_`)
	longNames = strings.NewReplacer(
		"_use_dst_for_bwd", "_dst", "winograd", "wino", "across_channels", "across", "within_channel", "within",
		"avg_exclude_padding", "avg_np", "avg_include_padding", "avg_p",
		"softmax_accurate", "softmax", "softmax_log", "logsoftmax")
)

func oneOf(names string) checker {
	list := strings.Fields(names)
	return func(value string) (string, error) {
		short := longNames.Replace(kindPrefix.ReplaceAllString(strings.ToLower(value), ""))
		for _, name := range list {
			if strings.EqualFold(name, short) {
				return name, nil
			}
		}
		return "", fmt.Errorf("%q is not one of %s", value, strings.Join(list, ", "))
	}
}

func boolValue(value string) (string, error) {
	b, err := strconv.ParseBool(value)
	if err != nil {
		return "", fmt.Errorf("%q is neither true nor false", value)
	}
	return strconv.FormatBool(b), nil
}

func matching(pattern, what string) checker {
	re := regexp.MustCompile(pattern)
	return func(value string) (string, error) {
		if !re.MatchString(value) {
			return "", fmt.Errorf("%q is not %s", value, what)
		}
		return value, nil
	}
}

// parses accepts what parse accepts, as it is spelled.
func parses[T any](parse func(string) (T, error)) checker {
	return func(value string) (string, error) {
		_, err := parse(value)
		return value, err
	}
}

func optional(check checker) checker {
	return func(value string) (string, error) {
		if value == "" {
			return "", nil
		}
		return check(value)
	}
}

// fields accepts between least and most colon-separated values of one kind.
func fields(check checker, least, most int) checker {
	return func(value string) (string, error) {
		n := strings.Count(value, ":") + 1
		if n < least || n > most {
			return "", fmt.Errorf("%q has %d fields, want %s", value, n, span(least, most))
		}
		return tuple(slices.Repeat([]checker{check}, n)...)(value)
	}
}

// counted is like fields, with a list of the counts that make sense.
func counted(check checker, counts []int) checker {
	return func(value string) (string, error) {
		n := strings.Count(value, ":") + 1
		if !slices.Contains(counts, n) {
			want := strings.ReplaceAll(strings.Trim(fmt.Sprint(counts), "[]"), " ", " or ")
			return "", fmt.Errorf("%q has %d fields, want %s", value, n, want)
		}
		return fields(check, n, n)(value)
	}
}

// tuple accepts colon-separated values of the given kinds. All but the first may be left off.
func tuple(checks ...checker) checker {
	return func(value string) (string, error) {
		parts := strings.Split(value, ":")
		if len(parts) > len(checks) {
			return "", fmt.Errorf("%q has %d fields, want at most %d", value, len(parts), len(checks))
		}
		for i, part := range parts {
			var err error
			if parts[i], err = checks[i](part); err != nil {
				return "", err
			}
		}
		return strings.Join(parts, ":"), nil
	}
}

func span(least, most int) string {
	if least == most {
		return strconv.Itoa(least)
	}
	return fmt.Sprintf("%d to %d", least, most)
}

func parseNumber(text string) (float64, error) {
	v, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(v) {
		return 0, fmt.Errorf("%q is not a number", text)
	}
	return v, nil
}

func parseInteger(text string) (int, error) {
	v, err := strconv.Atoi(text)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s overflows", text)
	} else if err != nil {
		return 0, fmt.Errorf("%q is not an integer", text)
	}
	return v, nil
}

// maxSize bounds one dimension or stride. Sizes up to it are exact in a float64.
const maxSize = 1 << 48

func parseSize(text string) (int, error) {
	v, err := parseInteger(text)
	if err == nil && (v < 0 || v > maxSize) {
		return 0, fmt.Errorf("size %d is outside 0 to 2^48", v)
	}
	return v, err
}

// maxRank is oneDNN's limit on dimensions.
const maxRank = 12

func parseDims(text string) ([]int, error) {
	parts := strings.Split(text, "x")
	if len(parts) > maxRank {
		return nil, fmt.Errorf("%d dimensions, want at most %d", len(parts), maxRank)
	}
	dims := make([]int, len(parts))
	for i, part := range parts {
		var err error
		if dims[i], err = parseSize(part); err != nil {
			return nil, err
		}
	}
	return dims, nil
}
