package rowevent

import (
	"unicode/utf16"
	"unicode/utf8"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// longestCharacters has the most bytes of a character, where that is not 1.
var longestCharacters = map[string]int{
	"big5": 2, "cp932": 2, "euckr": 2, "gb2312": 2, "gbk": 2, "sjis": 2, "ucs2": 2,
	"eucjpms": 3, "ujis": 3, "utf8": 3, "utf8mb3": 3,
	"gb18030": 4, "utf16": 4, "utf16le": 4, "utf32": 4, "utf8mb4": 4,
}

// charset turns text into UTF-8. Unless it is a form of Unicode it goes by the
// server's own tables, which differ from the standards in many small ways.
type charset struct {
	name   string
	server Server
	// next returns the first character of v, and its length.
	next func(v []byte) (rune, int, error)
	// pages are by the first of two bytes. That of 0 has the characters of one byte.
	pages [256]*Page
	// ascii says that the bytes below 128 are what they are in UTF-8.
	ascii   bool
	longest int
}

func newCharset(name string, server Server) (s *charset, err error) {
	s = &charset{name: name, server: server, longest: longestCharacters[name]}
	switch name {
	case "ucs2":
		s.next = fixedUnits(2)
	case "utf32":
		s.next = fixedUnits(4)
	case "utf16":
		s.next = pairedUnits(field.BigEndian)
	case "utf16le":
		s.next = pairedUnits(field.LittleEndian)
	default:
		if s.pages[0], err = server.Characters(name, 0); err != nil {
			return nil, err
		}
		s.next, s.ascii = s.lookUp, true
		for b, r := range s.pages[0][:utf8.RuneSelf] {
			s.ascii = s.ascii && r == rune(b)
		}
	}
	return s, nil
}

func (s *charset) append(dst, v []byte) ([]byte, error) {
	for i := 0; i < len(v); {
		if s.ascii && v[i] < utf8.RuneSelf {
			dst, i = append(dst, v[i]), i+1
			continue
		}
		r, n, err := s.next(v[i:])
		if err != nil {
			return dst, err
		}
		if !utf8.ValidRune(r) {
			return dst, inexactBytes("its stored bytes have no Unicode equivalent in "+s.name, v)
		}
		dst, i = utf8.AppendRune(dst, r), i+n
	}
	return dst, nil
}

func (s *charset) lookUp(v []byte) (r rune, n int, err error) {
	if r = s.pages[0][v[0]]; r != NoCharacter || s.longest < 2 || v[0] < utf8.RuneSelf || len(v) < 2 {
		return r, 1, nil
	}
	switch {
	case s.longest == 3 && v[0] == 0x8F:
		n = 3
	case s.longest == 4 && v[1]-'0' <= 9:
		n = 4
	default:
		if s.pages[v[0]] == nil {
			if s.pages[v[0]], err = s.server.Characters(s.name, uint32(v[0])); err != nil {
				return NoCharacter, 0, err
			}
		}
		return s.pages[v[0]][v[1]], 2, nil
	}
	if len(v) < n {
		return NoCharacter, 0, nil
	}
	if n == 4 && v[0] > 0x84 {
		return supplementary(v), n, nil
	}
	page, err := s.server.Characters(s.name, uint32(field.BigEndian(v[:n-1])))
	if err != nil {
		return NoCharacter, 0, err
	}
	return page[v[n-1]], n, nil
}

// supplementary reads four bytes of GB 18030, which counts off the characters from U+10000 and needs no table for them.
func supplementary(v []byte) rune {
	if v[0] < 0x90 || v[2] < 0x81 || v[2] == 0xFF || v[3]-'0' > 9 {
		return NoCharacter
	}
	return 0x10000 + ((rune(v[0]-0x90)*10+rune(v[1]-'0'))*126+rune(v[2]-0x81))*10 + rune(v[3]-'0')
}

func fixedUnits(width int) func([]byte) (rune, int, error) {
	return func(v []byte) (rune, int, error) {
		if len(v) < width {
			return NoCharacter, 0, nil
		}
		return rune(field.BigEndian(v[:width])), width, nil
	}
}

func pairedUnits(unit func([]byte) uint64) func([]byte) (rune, int, error) {
	return func(v []byte) (rune, int, error) {
		if len(v) < 2 {
			return NoCharacter, 0, nil
		}
		first := rune(unit(v[:2]))
		if utf16.IsSurrogate(first) && len(v) >= 4 {
			if r := utf16.DecodeRune(first, rune(unit(v[2:4]))); r != utf8.RuneError {
				return r, 4, nil
			}
		}
		return first, 2, nil
	}
}
