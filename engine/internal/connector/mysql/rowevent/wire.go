package rowevent

import (
	"errors"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

var errMalformed = errors.New("the event is malformed")

func readBitmap(c *field.Reader, bits int) bitmap { return c.Take(uint64(bits+7) / 8) }

// bitmap has its least significant bit first.
type bitmap []byte

func (b bitmap) has(i int) bool { return b[i>>3]&(1<<(i&7)) != 0 }

// signed reads a little-endian two's complement.
func signed(v []byte) int64 {
	unused := 64 - 8*len(v)
	return int64(field.LittleEndian(v)<<unused) >> unused
}

var powersOfTen = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}

// appendDigits adds the last width digits of n.
func appendDigits(dst []byte, n uint64, width int) []byte {
	dst = append(dst, "000000000"[:width]...)
	for i := len(dst) - 1; n > 0 && i >= len(dst)-width; i, n = i-1, n/10 {
		dst[i] = byte('0' + n%10)
	}
	return dst
}
