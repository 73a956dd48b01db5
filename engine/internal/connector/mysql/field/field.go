// Package field reads the numbers and byte strings of MySQL's protocol and binlog.
package field

// Reader takes fields from the front of Rest. Past the end it gives zeros, and notes that in Bad.
type Reader struct {
	Rest []byte
	Bad  bool
}

// More reports whether any bytes are left.
func (r *Reader) More() bool { return len(r.Rest) > 0 }

// Fail gives up the rest.
func (r *Reader) Fail() { r.Rest, r.Bad = nil, true }

// Take reads n bytes, and does not copy them.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.Rest)) {
		r.Fail()
		return nil
	}
	v := r.Rest[:n]
	r.Rest = r.Rest[n:]
	return v
}

// Number reads a little-endian one of n bytes.
func (r *Reader) Number(n uint64) uint64 { return LittleEndian(r.Take(n)) }

// Packed reads a number whose first byte tells its length.
func (r *Reader) Packed() uint64 {
	switch n := r.Number(1); n {
	case 252:
		return r.Number(2)
	case 253:
		return r.Number(3)
	case 254:
		return r.Number(8)
	default:
		return n
	}
}

// Counted reads bytes that follow their packed length.
func (r *Reader) Counted() []byte { return r.Take(r.Packed()) }

// LittleEndian reads a number of up to 8 bytes.
func LittleEndian(v []byte) (n uint64) {
	for i := len(v) - 1; i >= 0; i-- {
		n = n<<8 | uint64(v[i])
	}
	return n
}

// BigEndian reads a number of up to 8 bytes.
func BigEndian(v []byte) (n uint64) {
	for _, b := range v {
		n = n<<8 | uint64(b)
	}
	return n
}
