package rowevent

import (
	"bytes"
	"compress/flate"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// inflater reads the values of COMPRESSED columns.
type inflater struct {
	in     bytes.Reader
	reader io.ReadCloser
	out    []byte
}

// inflate's result is good until the next call.
func (f *inflater) inflate(v []byte) ([]byte, error) {
	const (
		zlibMethod = 8
		bare       = 0x08 // the stream has no zlib header
		lengthBits = 0x07
		longest    = 1 << 30 // the most that max_allowed_packet can be
		step       = 1 << 20
	)
	if len(v) == 0 {
		return v, nil
	}
	header, in := v[0], field.Reader{Rest: v[1:]}
	if header == 0 {
		return in.Rest, nil
	}
	if header>>4 != zlibMethod {
		return nil, fmt.Errorf("its compression method %d is not known; set column_compression_method to zlib", header>>4)
	}
	length := field.BigEndian(in.Take(uint64(header & lengthBits)))
	if header&bare == 0 {
		in.Take(2)
	}
	if in.Bad || length > longest {
		return nil, errMalformed
	}
	if f.in.Reset(in.Rest); f.reader == nil {
		f.reader = flate.NewReader(&f.in)
	} else if err := f.reader.(flate.Resetter).Reset(&f.in, nil); err != nil {
		return nil, err
	}
	// The buffer grows with what arrives, not with what is claimed.
	for f.out = f.out[:0]; len(f.out) < int(length); {
		have, more := len(f.out), min(int(length)-len(f.out), step)
		f.out = slices.Grow(f.out, more)[:have+more]
		if _, err := io.ReadFull(f.reader, f.out[have:]); err != nil {
			return nil, errMalformed
		}
	}
	return f.out, nil
}

// release lets go of the last value, and of a buffer that is large.
func (f *inflater) release() {
	if f.in.Reset(nil); cap(f.out) > 64<<10 {
		f.out = nil
	}
}

func appendUUID(dst []byte, v *[16]byte) []byte {
	dst = hex.AppendEncode(dst, v[:4])
	for _, part := range [...][]byte{v[4:6], v[6:8], v[8:10], v[10:]} {
		dst = hex.AppendEncode(append(dst, '-'), part)
	}
	return dst
}

func appendInet4(dst, v []byte) []byte {
	for _, b := range v {
		dst = append(strconv.AppendUint(dst, uint64(b), 10), '.')
	}
	return dst[:len(dst)-1]
}

// appendInet6 differs from net/netip as the server does: it shortens even one
// group of zeros, and ends with an IPv4 address after six of them.
func appendInet6(dst []byte, v *[16]byte) []byte {
	group := func(i int) uint64 { return field.BigEndian(v[2*i : 2*i+2]) }
	gap, longest := -1, 0
	for i, run := 0, 0; i < 8; i++ {
		if run++; group(i) != 0 {
			run = 0
		} else if run > longest {
			gap, longest = i+1-run, run
		}
	}
	for i := 0; i < 8; i++ {
		switch {
		case i == gap:
			if i == 0 {
				dst = append(dst, ':')
			}
			dst, i = append(dst, ':'), i+longest-1
		case i == 6 && gap == 0 && (longest == 6 || longest == 5 && group(5) == 0xFFFF):
			return appendInet4(dst, v[12:])
		default:
			if dst = strconv.AppendUint(dst, group(i), 16); i < 7 {
				dst = append(dst, ':')
			}
		}
	}
	return dst
}
