package rowevent

import (
	"strconv"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// A DECIMAL is stored in big-endian groups of nine digits, counted from its point,
// with its first bit flipped. A negative one has every bit flipped as well.
const groupDigits = 9

// groupWidths are the bytes of a group, by its digits.
var groupWidths = [groupDigits + 1]int{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}

func decimalWidth(precision, scale int) (width uint64, ok bool) {
	const most = 81 // inside a JSON document; a column has at most 65
	if precision < 1 || precision > most || scale > precision {
		return 0, false
	}
	part := func(digits int) int { return digits/groupDigits*4 + groupWidths[digits%groupDigits] }
	return uint64(part(precision-scale) + part(scale)), true
}

// appendDecimal takes a v of the right [decimalWidth].
func appendDecimal(dst, v []byte, precision, scale int) ([]byte, error) {
	var flip uint64
	if v[0]&0x80 == 0 {
		flip, dst = ^flip, append(dst, '-')
	}
	start, sign, sound := len(dst), uint64(0x80), true
	group := func(digits int) uint64 {
		width := groupWidths[digits]
		n := (field.BigEndian(v[:width]) ^ flip ^ sign<<(8*(width-1))) & (1<<(8*width) - 1)
		v, sign, sound = v[width:], 0, sound && n < powersOfTen[digits]
		return n
	}
	for left := precision - scale; left > 0; {
		digits := (left-1)%groupDigits + 1
		if n := group(digits); len(dst) > start {
			dst = appendDigits(dst, n, digits)
		} else if n > 0 {
			dst = strconv.AppendUint(dst, n, 10)
		}
		left -= digits
	}
	if len(dst) == start {
		dst = append(dst, '0')
	}
	if scale > 0 {
		dst = append(dst, '.')
	}
	for left := scale; left > 0; left -= groupDigits {
		digits := min(left, groupDigits)
		dst = appendDigits(dst, group(digits), digits)
	}
	if !sound {
		return dst, errMalformed
	}
	return dst, nil
}
