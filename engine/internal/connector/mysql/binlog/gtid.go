package binlog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// GTID names a transaction. The zero value is that of one with no name.
type GTID struct {
	// Source is the text before the number: MySQL's UUID and tag, or MariaDB's domain and server.
	Source string
	Number uint64
	origin
}

type origin struct {
	id             uuid.UUID
	tag            gomysql.Tag
	domain, server uint32
	mariaDB        bool
}

func (o origin) text() string {
	if o.mariaDB {
		return fmt.Sprint(o.domain, "-", o.server)
	}
	return strings.TrimSuffix(o.id.String()+":"+o.tag.String(), ":")
}

func (g GTID) String() string {
	if g.mariaDB {
		return g.Source + "-" + strconv.FormatUint(g.Number, 10)
	}
	return g.Source + ":" + strconv.FormatUint(g.Number, 10)
}

// Set is a set of transactions: MySQL's ranges, or all up to one in each of MariaDB's domains.
type Set struct {
	ranges gomysql.MysqlGTIDSet
	last   map[uint32]GTID
	// text is kept until the next change.
	text string
}

func newSet() *Set { return &Set{ranges: gomysql.NewMysqlGTIDSet(), last: map[uint32]GTID{}} }

// ParseSet reads a set as either server prints it.
func ParseSet(text string) (*Set, error) {
	s := newSet()
	if strings.Contains(text, ":") {
		if err := s.ranges.Update(text); err != nil {
			return nil, fmt.Errorf("%.200q is not a GTID set: %w", text, err)
		}
		return s, nil
	}
	list, err := parseList(text)
	for _, g := range list {
		s.Add(g)
	}
	return s, err
}

func parseList(text string) (list []GTID, err error) {
	for item := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		g, err := gomysql.ParseMariadbGTID(item)
		if err != nil {
			return nil, fmt.Errorf("%.200q is not a GTID set: write UUID:1-N for MySQL, or DOMAIN-SERVER-N for MariaDB", text)
		}
		o := origin{domain: g.DomainID, server: g.ServerID, mariaDB: true}
		list = append(list, GTID{Source: o.text(), Number: g.SequenceNumber, origin: o})
	}
	return list, nil
}

// Add takes the transaction that comes next in a log.
func (s *Set) Add(g GTID) {
	s.text = ""
	if g.mariaDB {
		s.last[g.domain] = g
	} else if r := s.ranges[g.id][g.tag]; len(r) > 0 && r[len(r)-1].Stop == int64(g.Number) {
		r[len(r)-1].Stop++
	} else {
		s.ranges.AddGTIDWithTag(g.id, g.tag, int64(g.Number))
	}
}

// Extend adds the ranges of other, and the domains that s lacks.
func (s *Set) Extend(other *Set) {
	s.text = ""
	_ = s.ranges.Update(other.ranges.String()) // it reads what it has written
	for domain, g := range other.last {
		if _, ok := s.last[domain]; !ok {
			s.last[domain] = g
		}
	}
}

// Has reports whether g is in the set.
func (s *Set) Has(g GTID) bool {
	if g.mariaDB {
		last, ok := s.last[g.domain]
		return ok && (last.Number > g.Number || last == g)
	}
	return slices.ContainsFunc(s.ranges[g.id][g.tag], func(r gomysql.Interval) bool {
		return r.Start <= int64(g.Number) && int64(g.Number) < r.Stop
	})
}

// Contains reports whether all of other is in the set.
func (s *Set) Contains(other *Set) bool {
	for _, g := range other.last {
		if !s.Has(g) {
			return false
		}
	}
	return s.ranges.Contain(&other.ranges)
}

// Agrees reports whether s is exactly where other is, in each domain that other has.
func (s *Set) Agrees(other *Set) bool {
	for domain, g := range other.last {
		if s.last[domain] != g {
			return false
		}
	}
	return true
}

// Beyond returns the GTIDs of the set that a MariaDB has never had, given the last
// that it has from each server in each domain. A larger number from another
// server proves nothing, since a promoted standby goes on from where it was.
func (s *Set) Beyond(state string) (string, error) {
	had, err := parseList(state)
	lacking := newSet()
	for _, g := range s.last {
		if !slices.ContainsFunc(had, func(h GTID) bool { return h.origin == g.origin && h.Number >= g.Number }) {
			lacking.Add(g)
		}
	}
	return lacking.String(), err
}

// Suits reports whether the set is in the form of that kind of server.
func (s *Set) Suits(mariaDB bool) bool {
	return mariaDB && len(s.ranges) == 0 || !mariaDB && len(s.last) == 0
}

func (s *Set) String() string {
	switch {
	case s.text != "":
	case len(s.ranges) > 0:
		s.text = s.ranges.String()
	default:
		for _, g := range slices.SortedFunc(maps.Values(s.last), func(a, b GTID) int { return cmp.Compare(a.domain, b.domain) }) {
			if s.text != "" {
				s.text += ","
			}
			s.text += g.String()
		}
	}
	return s.text
}

// readGTID reads the event that opens a group, with its time of commit in microseconds.
func readGTID(h *header, body []byte) (g GTID, committed int64, err error) {
	f := field.Reader{Rest: body}
	switch h.kind() {
	case mariaGTIDEvent:
		g.Number, g.domain, g.server, g.mariaDB = f.Number(8), uint32(f.Number(4)), h.server(), true
		f.Take(1)
	case taggedGTIDEvent:
		g, committed = readTagged(&f)
	default:
		f.Take(1)
		copy(g.id[:], f.Take(16))
		g.Number = f.Number(8)
		const logicalClock, hasOriginal = 17, 1 << 55
		if len(f.Rest) >= logicalClock+7 {
			f.Take(logicalClock)
			committed = int64(f.Number(7) &^ hasOriginal)
		}
	}
	return g, cmp.Or(committed, int64(h.seconds())*1e6), overrun(&f)
}

// readTagged reads numbered fields, of which those that matter are always there.
func readTagged(f *field.Reader) (g GTID, committed int64) {
	for range 3 { // a version, a size, and the last field that must be understood
		varying(f)
	}
	for field := range uint64(7) {
		if varying(f) != field {
			f.Bad = true
		}
		switch field {
		case 1:
			for i := range g.id {
				g.id[i] = byte(varying(f))
			}
		case 2:
			g.Number = varying(f) >> 1 // past its sign
		case 3:
			g.tag = gomysql.NewTag(string(f.Take(varying(f))))
		case 6:
			committed = int64(varying(f))
		default:
			varying(f)
		}
	}
	return g, committed
}

// readPrevious reads the event that says what came before a file.
func readPrevious(kind byte, body []byte) (*Set, error) {
	s, f := newSet(), field.Reader{Rest: body}
	if kind == gtidListEvent {
		// A domain's latest comes last.
		for n := f.Number(4) & (1<<28 - 1); n > 0 && !f.Bad; n-- {
			o := origin{domain: uint32(f.Number(4)), server: uint32(f.Number(4)), mariaDB: true}
			s.Add(GTID{Source: o.text(), Number: f.Number(8), origin: o})
		}
		return s, overrun(&f)
	}
	ranges, err := gomysql.DecodeMysqlGTIDSet(body)
	if err != nil {
		return nil, err
	}
	s.ranges = *ranges
	return s, nil
}
