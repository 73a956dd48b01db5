package rowevent

import (
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

// clock is a date, a time or both, in no zone.
type clock struct {
	year, month, day, hour, minute, second, micros uint64
	negative                                       bool
}

// widenOldTime completes the layout of MariaDB's older times with fractions, of which a table map says nothing.
func (l *layout) widenOldTime(scale int) {
	if scale < 1 || scale > 6 {
		return
	}
	switch l.code {
	case codeOldTime:
		l.scale, l.width = scale, [...]uint64{4, 4, 5, 5, 5, 6}[scale-1]
	case codeOldDateTime:
		l.scale, l.width = scale, [...]uint64{6, 6, 7, 7, 7, 8}[scale-1]
	case codeOldTimestamp:
		l.scale, l.width = scale, 4+uint64(scale+1)/2
	default:
	}
}

func readClock(l *layout, v []byte) clock {
	switch {
	case l.code == codeDate:
		n := field.LittleEndian(v)
		return clock{year: n >> 9, month: n >> 5 & 15, day: n & 31}
	case l.code == codeTime || l.code == codeDateTime:
		// The whole is one big-endian number, with half of its range added.
		n, negative := magnitude(int64(field.BigEndian(v) - 1<<(8*len(v)-1)))
		fraction := (l.scale + 1) / 2
		k := unpack(n>>(8*fraction), l.code == codeTime)
		k.micros, k.negative = n&(1<<(8*fraction)-1)*powersOfTen[6-2*fraction], negative
		return k
	case l.scale > 0:
		return readOldFraction(l, field.BigEndian(v))
	case l.code == codeOldTime:
		n, negative := magnitude(signed(v))
		return clock{hour: n / 1e4, minute: n / 100 % 100, second: n % 100, negative: negative}
	default:
		n := field.LittleEndian(v)
		return clock{year: n / 1e10, month: n / 1e8 % 100, day: n / 1e6 % 100, hour: n / 1e4 % 100, minute: n / 100 % 100, second: n % 100}
	}
}

func magnitude(n int64) (abs uint64, negative bool) { return uint64(max(n, -n)), n < 0 }

// unpack reads the bit fields of a TIME, which is a span, or of a DATETIME.
func unpack(n uint64, span bool) clock {
	k := clock{hour: n >> 12, minute: n >> 6 & 63, second: n & 63}
	if !span {
		k.year, k.month, k.day, k.hour = n>>22/13, n>>22%13, n>>17&31, k.hour&31
	}
	return k
}

// readOldFraction reads a count of the column's smallest unit.
func readOldFraction(l *layout, n uint64) (k clock) {
	unit := powersOfTen[l.scale]
	if l.code == codeOldTime {
		n, k.negative = magnitude(int64(n - 839*3600*unit))
	}
	k.micros, n = n%unit*powersOfTen[6-l.scale], n/unit
	k.hour, k.minute, k.second = n/3600, n/60%60, n%60
	if days := k.hour / 24; l.code == codeOldDateTime {
		k.year, k.month, k.day, k.hour = days/32/13, days/32%13, days%32, k.hour%24
	}
	return k
}

func readInstant(l *layout, v []byte) (seconds int64, micros uint64) {
	digits := l.scale
	if l.code == codeTimestamp {
		digits += digits % 2
	} else if digits == 0 {
		return int64(field.LittleEndian(v)), 0
	}
	return int64(field.BigEndian(v[:4])), field.BigEndian(v[4:]) * powersOfTen[6-digits]
}

func (k *clock) sound(t hostabi.Type) bool {
	if k.minute > 59 || k.second > 59 || k.micros > 999999 {
		return false
	}
	if t == hostabi.Time {
		return k.hour <= 838
	}
	return !k.negative && k.year <= 9999 && k.month <= 12 && k.day <= 31 && k.hour <= 23
}

// append adds a sound clock's text, without an offset.
func (k *clock) append(dst []byte, t hostabi.Type, scale int) []byte {
	if t == hostabi.Time {
		if k.negative {
			dst = append(dst, '-')
		}
		if k.hour > 99 {
			dst = append(dst, byte('0'+k.hour/100))
		}
	} else {
		dst = appendPair(appendPair(dst, k.year/100), k.year)
		dst = appendPair(append(appendPair(append(dst, '-'), k.month), '-'), k.day)
		if t == hostabi.Date {
			return dst
		}
		dst = append(dst, ' ')
	}
	dst = appendPair(append(appendPair(append(appendPair(dst, k.hour), ':'), k.minute), ':'), k.second)
	if scale > 0 {
		dst = appendDigits(append(dst, '.'), k.micros/powersOfTen[6-scale], scale)
	}
	return dst
}

func appendPair(dst []byte, n uint64) []byte { return append(dst, byte('0'+n/10%10), byte('0'+n%10)) }

// appendClock adds k, which for a Timestamp is the zero date.
func (d *Decoder) appendClock(out *hostabi.Column, k clock, scale int) error {
	if !k.sound(out.Type) {
		return errMalformed
	}
	if out.Type != hostabi.Time && k.year|k.month|k.day == 0 {
		switch d.settings.ZeroDates {
		case KeepZeroDates:
		case NullZeroDates:
			out.AppendNull()
			return nil
		case RoundZeroDates:
			k.year, k.month, k.day = 1, 1, 1
		case RejectZeroDates:
			return inexact("it is a zero date, and the URL has zeroDateTimeBehavior=exception: " + string(k.append(nil, out.Type, scale)))
		}
	}
	if out.Data = k.append(out.Data, out.Type, scale); out.Type == hostabi.Timestamp {
		out.Data = hostabi.AppendOffset(out.Data, 0)
	}
	out.EndValue()
	return nil
}

func (d *Decoder) appendInstant(out *hostabi.Column, seconds int64, micros uint64, scale int) error {
	if micros > 999999 {
		return errMalformed
	}
	if seconds == 0 && micros == 0 {
		return d.appendClock(out, clock{}, scale)
	}
	offset, err := d.server.Offset(seconds)
	if err != nil {
		return err
	}
	wall := time.Unix(seconds+int64(offset), 0).UTC()
	year, month, day := wall.Date()
	hour, minute, second := wall.Clock()
	k := clock{year: uint64(year), month: uint64(month), day: uint64(day), hour: uint64(hour), minute: uint64(minute), second: uint64(second), micros: micros}
	out.Data = hostabi.AppendOffset(k.append(out.Data, hostabi.DateTime, scale), offset)
	out.EndValue()
	return nil
}
