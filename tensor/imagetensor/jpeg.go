package imagetensor

import (
	"bytes"
	"encoding/binary"
)

// The markers of ITU-T T.81, table B.1.
const (
	baselineFrame              = 0xc0
	extendedFrame              = 0xc1
	progressiveFrame           = 0xc2
	arithmeticFrame            = 0xc9
	arithmeticProgressiveFrame = 0xca
	firstRestart               = 0xd0
	endOfImage                 = 0xd9
	startOfScan                = 0xda
	markerPrefix               = 0xff
)

// unreadJPEGFeature names a valid feature of a file that image/jpeg fails on without naming it, or returns "".
//
// In a scan of one component, a restart interval counts blocks. The decoder counts the MCUs of an interleaved scan,
// which hold several blocks of luma where colour is subsampled, and then reports a format error.
func unreadJPEGFeature(file []byte) string {
	subsampled, progressive := false, false
	for rest := file[2:]; len(rest) > 4 && rest[0] == markerPrefix; {
		marker, end := rest[1], 2+int(binary.BigEndian.Uint16(rest[2:]))
		if end <= 4 || end > len(rest) {
			break
		}
		segment := rest[4:end]
		rest = rest[end:]
		switch marker {
		case arithmeticFrame, arithmeticProgressiveFrame:
			return "arithmetic coding"
		case baselineFrame, extendedFrame, progressiveFrame:
			const componentCount, lumaSampling = 5, 7
			subsampled = len(segment) > lumaSampling && segment[componentCount] > 1 && segment[lumaSampling] != 0x11
			progressive = marker == progressiveFrame
		case startOfScan:
			has := func(marker byte) bool { return bytes.Contains(rest, []byte{markerPrefix, marker}) }
			switch {
			case !subsampled || !has(firstRestart) || !has(endOfImage): // without its end, the file is indeed damaged
			case progressive:
				return "restart markers in a progressive JPEG with subsampled colour"
			case segment[0] == 1:
				return "restart markers in a JPEG with a scan for each subsampled component"
			}
			return ""
		}
	}
	return ""
}
