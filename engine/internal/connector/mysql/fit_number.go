package mysql

import (
	"bytes"
	"fmt"
	"math"
	"strconv"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

func (r *fitRules) number(from hostabi.Field, to *column) fit {
	bits, scale := 0, max(to.scale, 0)
	if to.base == "float" || to.base == "double" {
		if bits = 64; to.base == "float" {
			bits = 32
		}
		if to.scale < 0 {
			scale = math.MaxInt
		}
	}
	exact, known := holdsAll(from, bits, scale)
	if exact {
		return fit{}
	}
	// FLOAT(7,2) to FLOAT(7,2) changes nothing, but only the values can show it.
	narrows := known && (to.scale < 0 || bits == 0 || from.Type == hostabi.Decimal)
	return fit{gives: hostabi.String, narrows: narrows, adapt: func(v *value) (bool, error) {
		text := bytes.TrimSpace(v.text())
		if len(text) == 0 && r.emptyAsNull {
			return false, nil
		}
		n, ok := parseNumeral(text)
		if !ok {
			return false, fmt.Errorf("%.60q is not a number that it can hold", text)
		}
		rounded := n.fractionDigits() > scale && !survivesScale(v, bits, scale) || bits > 0 && !fitsFloat(v, text, n, bits)
		if bits > 0 && from.Type == hostabi.Float32 {
			v.dst.Data = appendExactFloat32(v.dst.Data, v.src.Float32(v.row))
			v.dst.EndValue()
		} else if f, err := parseSingle(text, bits); err == nil && !rounded {
			v.dst.Data = appendExactFloat32(v.dst.Data, f)
			v.dst.EndValue()
		} else {
			v.dst.AppendBytes(text)
		}
		return rounded, nil
	}}
}

// survivesScale reports whether v is a float that a FLOAT(m,d) or DOUBLE(m,d) keeps as it is.
// The server's rounding is in binary, so such a column stores 1.14 as 1.1400000000000001.
func survivesScale(v *value, bits, scale int) bool {
	var f float64
	switch {
	case bits > 0 && v.src.Type == hostabi.Float32:
		f = float64(v.src.Float32(v.row))
	case bits > 0 && v.src.Type == hostabi.Float64:
		f = v.src.Float64(v.row)
	default:
		return false
	}
	whole, unit := math.Floor(f), math.Pow10(scale)
	stored := whole + math.RoundToEven((f-whole)*unit)/unit
	return stored == f || bits == 32 && float64(float32(stored)) == f
}

// holdsAll reports whether a column that keeps scale digits after the point,
// in a float of the given bits unless that is 0, rounds no value of from.
// known is false if from's type does not say.
func holdsAll(from hostabi.Field, bits, scale int) (exact, known bool) {
	mantissa, digits := 53, 15
	if bits == 32 {
		mantissa, digits = 24, 6
	}
	switch from.Type {
	case hostabi.Bool:
		return true, true
	case hostabi.Int, hostabi.Uint:
		return bits == 0 || from.Sized && int(from.Size) <= mantissa, from.Sized
	case hostabi.Decimal:
		return from.Sized && int(from.Scale) <= scale && (bits == 0 || int(from.Size) <= digits), from.Sized
	case hostabi.Float32:
		return scale == math.MaxInt, true
	case hostabi.Float64:
		return scale == math.MaxInt && bits == 64, true
	default:
		return false, false
	}
}

// fitsFloat reports whether v, whose text is the numeral n, reads back from a float unchanged.
func fitsFloat(v *value, text []byte, n numeral, bits int) bool {
	switch v.src.Type {
	case hostabi.Float32:
		return true
	case hostabi.Float64:
		f := v.src.Float64(v.row)
		return bits == 64 || float64(float32(f)) == f
	default:
		f, _ := strconv.ParseFloat(string(text), bits)
		return n.shortestOf(f, bits)
	}
}

// shortestOf reports whether n is how a float of the given bits is printed.
func (n numeral) shortestOf(f float64, bits int) bool {
	var buf [32]byte
	back, ok := parseNumeral(strconv.AppendFloat(buf[:0], f, 'e', -1, bits))
	return ok && back.equal(n)
}

// parseSingle reads text for a FLOAT. The shortest digits of the largest one are above it, and out of range to the server.
func parseSingle(text []byte, bits int) (float32, error) {
	if bits != 32 {
		return 0, strconv.ErrRange
	}
	f, err := strconv.ParseFloat(string(text), 32)
	return float32(f), err
}

// appendExactFloat32 writes all of f's digits. The server reads a FLOAT by way
// of a double, which could round the shortest text twice.
func appendExactFloat32(dst []byte, f float32) []byte {
	return hostabi.AppendFloat(dst, float64(f), 64)
}

// numeral is the magnitude of a decimal number: whole.fraction times 10 to the
// exponent, with no zeros before whole or after fraction.
type numeral struct {
	whole, fraction []byte
	exponent        int
}

func parseNumeral(text []byte) (n numeral, ok bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		text = text[1:]
	}
	if at := bytes.IndexAny(text, "eE"); at >= 0 {
		exponent, err := strconv.ParseInt(string(text[at+1:]), 10, 16)
		if err != nil {
			return n, false
		}
		text, n.exponent = text[:at], int(exponent)
	}
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	n.whole, n.fraction = bytes.TrimLeft(whole, "0"), bytes.TrimRight(fraction, "0")
	return n, len(whole)+len(fraction) > 0 && allDigits(whole) && allDigits(fraction)
}

func allDigits(text []byte) bool {
	return !bytes.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// fractionDigits returns the digits that n needs after the point. It is
// negative for a multiple of ten, and least for zero.
func (n numeral) fractionDigits() int {
	switch {
	case len(n.fraction) > 0:
		return len(n.fraction) - n.exponent
	case len(n.whole) > 0:
		return len(bytes.TrimRight(n.whole, "0")) - len(n.whole) - n.exponent
	default:
		return math.MinInt
	}
}

func (n numeral) equal(other numeral) bool {
	var a, b [40]byte
	significant := func(buf []byte, n numeral) []byte {
		return bytes.Trim(append(append(buf, n.whole...), n.fraction...), "0")
	}
	return n.fractionDigits() == other.fractionDigits() && bytes.Equal(significant(a[:0], n), significant(b[:0], other))
}

func (r *fitRules) bits(from hostabi.Field) fit {
	if from.Type == hostabi.Uint || from.Type == hostabi.Bool {
		return fit{}
	}
	return fit{gives: hostabi.Uint, adapt: func(v *value) (bool, error) {
		text := v.text()
		n, err := strconv.ParseUint(string(text), 10, 64)
		switch {
		case from.Type == hostabi.Bytes && len(text) <= 8:
			n = field.BigEndian(text)
		case len(text) == 0 && r.emptyAsNull:
			return false, nil
		case bytes.EqualFold(text, []byte("true")):
			n = 1
		case bytes.EqualFold(text, []byte("false")):
		case err != nil:
			return false, fmt.Errorf("%.60q is not true, false or a whole number from 0", text)
		}
		v.dst.AppendUint(n)
		return false, nil
	}}
}

// year writes four digits, since the server reads '0' as 2000 and 24 as 2024.
func (r *fitRules) year() fit {
	return fit{gives: hostabi.String, adapt: func(v *value) (bool, error) {
		text := v.text()
		n, err := strconv.ParseUint(string(text), 10, 16)
		switch {
		case len(text) == 0 && r.emptyAsNull:
		case err != nil || n != 0 && n < 1901:
			return false, fmt.Errorf("%.60q is not 0 or a year from 1901 to 2155", text)
		case n == 0:
			v.dst.AppendString("0000")
		default:
			v.dst.AppendBytes(text)
		}
		return false, nil
	}}
}
