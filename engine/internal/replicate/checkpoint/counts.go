package checkpoint

// Counts account for changes. An update counts once.
type Counts struct {
	Transactions int64 `json:"transactions,omitempty"`
	Read         int64 `json:"read,omitempty"`
	Bytes        int64 `json:"bytes,omitempty"`
	// Inserted, Updated and Deleted are committed, and counted before they are merged.
	Inserted int64 `json:"inserted,omitempty"`
	Updated  int64 `json:"updated,omitempty"`
	Deleted  int64 `json:"deleted,omitempty"`
	// Filtered changes were dropped by a plugin, touched no column that is sent, or are echoes that were not needed.
	Filtered int64 `json:"filtered,omitempty"`
	// Skipped ones had no row: in the source when it was looked up, or in the target to delete.
	Skipped int64 `json:"skipped,omitempty"`
	Dirty   int64 `json:"dirty,omitempty"`
	Rounded int64 `json:"rounded,omitempty"`
	DDL     int64 `json:"ddl,omitempty"`
	// Conflicts are recorded in the target.
	Conflicts int64 `json:"conflicts,omitempty"`
}

// Written returns how many changes are committed.
func (c Counts) Written() int64 { return c.Inserted + c.Updated + c.Deleted }

// Plus returns the sum of c and d.
func (c Counts) Plus(d Counts) Counts { return c.add(d, 1) }

// Minus returns c without d.
func (c Counts) Minus(d Counts) Counts { return c.add(d, -1) }

func (c Counts) add(d Counts, sign int64) Counts {
	return Counts{
		Transactions: c.Transactions + sign*d.Transactions, Read: c.Read + sign*d.Read, Bytes: c.Bytes + sign*d.Bytes,
		Inserted: c.Inserted + sign*d.Inserted, Updated: c.Updated + sign*d.Updated, Deleted: c.Deleted + sign*d.Deleted,
		Filtered: c.Filtered + sign*d.Filtered, Skipped: c.Skipped + sign*d.Skipped, Dirty: c.Dirty + sign*d.Dirty, Rounded: c.Rounded + sign*d.Rounded,
		DDL: c.DDL + sign*d.DDL, Conflicts: c.Conflicts + sign*d.Conflicts,
	}
}
