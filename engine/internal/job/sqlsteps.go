package job

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

const defaultSplitFactor, maxSplitFactor = 5, 10_000

func (l *loader) sqlReader(kind string, p node) Reader {
	column, where, splitKey := p.get("column"), p.get("where"), p.get("splitPk")
	r := &SQLReader{
		SplitFactor:  int(p.get("splitFactor").integer(defaultSplitFactor, 1, maxSplitFactor)),
		Session:      l.statements(p.get("session")),
		Probes:       l.statements(p.get("preSql")),
		CheckReplica: p.get("checkSlave").boolean(false),
		NoSnapshot:   !p.get("snapshot").boolean(true),
		Encoding:     p.get("mandatoryEncoding").trimmed(),
	}
	var passedOver []string
	for i, entry := range connectionEntries(p) {
		var c Connection
		c.Endpoint, kind = l.endpoint(entry, p, kind, reading)
		table, query := inherit(entry, p, "table"), inherit(entry, p, "querySql")
		for _, q := range l.statements(query) {
			if q = trimSemicolons(q); q != "" {
				c.Queries = append(c.Queries, q)
			}
		}
		switch {
		case len(c.Queries) == 0 && kind == KindDataFile:
			c.Tables = l.fileTables(c.Endpoint, table, reading)
		case len(c.Queries) == 0 && table.blank():
			entry.fail("needs a table or a querySql")
		case len(c.Queries) == 0:
			c.Tables = l.tableNames(table, reading)
		case !table.blank() && len(passedOver) == 0:
			passedOver = append(passedOver, "table")
		}
		if l.tables[reading] += len(c.Queries); l.tables[reading] > maxTables {
			p.fail("the job has more than the limit of %d tables and queries", maxTables)
			return Reader{}
		}
		if i > 0 && len(c.Queries) > 0 != (len(r.Connections[0].Queries) > 0) {
			entry.fail("some connections have a table and others a querySql; give all of them the same one of the two")
		}
		r.Connections = append(r.Connections, c)
		refuseOtherSite(entry, r.Connections, reading)
	}
	if fetchesInBlocks(kind) {
		r.FetchSize = int(p.get("fetchSize").integer(0, 1, math.MaxInt32))
	} else {
		p.idle("fetchSize")
	}
	p.idle("singleOrMulti", "encoding", "samplePercentage")
	if len(r.Connections[0].Queries) == 0 {
		r.Columns, r.Where, r.SplitKey = l.columnsOf(kind, column), trimSemicolons(l.sql(where)), l.sql(splitKey)
		return Reader{Kind: kind, SQL: r}
	}
	for _, key := range []string{"column", "where", "splitPk"} {
		if !p.get(key).blank() {
			passedOver = append(passedOver, key)
		}
	}
	if len(passedOver) > 0 {
		p.warn("querySql says what is read, so these are ignored: %s", strings.Join(passedOver, ", "))
	}
	return Reader{Kind: kind, SQL: r}
}

// fetchesInBlocks says that a kind heeds [SQLReader.FetchSize].
func fetchesInBlocks(kind string) bool { return kind == KindDB2 || kind == KindOracle }

func (l *loader) sqlWriter(kind string, p node) Writer {
	p.idle("singleOrMulti", "encoding")
	w := &SQLWriter{
		PreSQL:      l.statements(p.get("preSql")),
		PostSQL:     l.statements(p.get("postSql")),
		Session:     l.statements(p.get("session")),
		BatchRows:   int(p.get("batchSize").integer(0, 1, math.MaxInt32)),
		BatchBytes:  int(min(p.get("batchByteSize").size(), math.MaxInt)),
		EmptyAsNull: p.get("emptyAsNull").boolean(true),
	}
	for _, entry := range connectionEntries(p) {
		var c Connection
		c.Endpoint, kind = l.endpoint(entry, p, kind, writing)
		if table := inherit(entry, p, "table"); kind == KindDataFile {
			c.Tables = l.fileTables(c.Endpoint, table, writing)
		} else {
			c.Tables = l.tableNames(table.required(), writing)
		}
		w.Connections = append(w.Connections, c)
		refuseOtherSite(entry, w.Connections, writing)
	}
	if mode := p.get("writeMode"); kind == KindDataFile {
		w.Mode, w.Existing = Insert, fileMode(mode)
	} else if kind == KindPostgres && strings.EqualFold(mode.trimmed(), "copy") { // DataWorks' name for what we do anyway
		w.Mode = Insert
	} else {
		w.Mode = writeMode(mode)
	}
	column := p.get("column")
	for _, entry := range l.columnsOf(kind, column) {
		w.Columns = append(w.Columns, splitNames(entry)...)
	}
	refuseRepeats(column, w.Columns)
	if len(w.Columns) == 0 || len(w.Columns) > 1 && slices.Contains(w.Columns, "*") {
		column.fail(`must be names, or "*" alone`)
	}
	return Writer{Kind: kind, SQL: w}
}

// refuseOtherSite is for the last of connections, which entry gives.
func refuseOtherSite(entry node, connections []Connection, r role) {
	if first, last := connections[0], connections[len(connections)-1]; first.Site != last.Site && len(first.URLs) > 0 && len(last.URLs) > 0 {
		at := func(c Connection) string { return cmp.Or(c.Site, "none") }
		entry.fail("its site is %s, and that of the first connection %s; a %s runs at one site, so give their datasources the same, or give each site a job", at(last), at(first), r)
	}
}

func refuseRepeats(list node, columns []string) {
	seen := map[string]bool{}
	for _, name := range columns {
		plain := strings.ToLower(strings.Trim(name, "`\""))
		if seen[plain] {
			list.fail("%s is listed twice", clip(name))
		}
		seen[plain] = true
	}
}

// connectionEntries returns at least one: with no list, the parameter is its own connection.
func connectionEntries(p node) []node {
	if list := p.get("connection"); !list.blank() {
		return list.items()
	}
	return []node{p}
}

// inherit returns a connection's value for key or, if it has none, the parameter's.
func inherit(entry, p node, key string) node {
	own, shared := entry.get(key), p.get(key)
	if own.blank() && !shared.blank() {
		return shared
	}
	if own.path != shared.path {
		shared.overruled("a connection has its own")
	}
	return own
}

// endpoint says how to reach one connection, and what kind of database is there.
func (l *loader) endpoint(entry, p node, kind string, r role) (Endpoint, string) {
	name, url := entry.get("datasource"), entry.get("jdbcUrl")
	if sharedName, sharedURL := p.get("datasource"), p.get("jdbcUrl"); name.blank() && url.blank() {
		if !sharedName.blank() || !sharedURL.blank() {
			name, url = sharedName, sharedURL
		}
	} else if url.path != sharedURL.path {
		sharedURL.overruled("a connection has its own")
	}
	user, password := inherit(entry, p, "username"), inherit(entry, p, "password")
	e, at := Endpoint{URLs: url.texts(), User: user.trimmed(), Password: password.text()}, url
	switch {
	case name.blank() && url.blank():
		url.fail("is missing or empty, and no datasource stands for it")
	case name.blank():
	case !url.blank() && !l.sources.has(name.trimmed()):
		name.warn("no datasource is named %q, so jdbcUrl is used", showKey(name.trimmed()))
	default:
		const why = "the datasource has its own"
		url.overruled(why)
		named := l.sources.resolve(name)
		if named.User == "" && !slices.ContainsFunc(named.URLs, namesUser) {
			named.User = e.User
		} else {
			user.overruled(why)
		}
		if named.Password == "" && !slices.ContainsFunc(named.URLs, holdsPassword) {
			named.Password = e.Password
		} else {
			password.overruled(why)
		}
		e, at = named, name
	}
	if len(e.URLs) == 0 {
		return e, kind
	}
	return e, l.databaseKind(kind, e.URLs, at, r)
}

// sql returns trimmed SQL, and warns of each $x in it that is not set.
func (l *loader) sql(n node) string {
	text := n.trimmed()
	for _, name := range l.vars.keptIn(text) {
		n.warn("the variable $%[1]s is not set%[2]s, so it stays in the SQL as it is; to replace it, pass --var %[1]s=VALUE", clip(name), l.vars.hint(name))
	}
	return text
}

func (l *loader) statements(list node) (statements []string) {
	for _, item := range list.items() {
		if text := l.sql(item); text != "" {
			statements = append(statements, text)
		}
	}
	return statements
}

func trimSemicolons(sql string) string { return strings.TrimRight(sql, ";； \t\r\n") }

func (l *loader) columns(list node) (columns []string) {
	items := list.items()
	// Rendering as Markdown has eaten the star of ["*"] in published samples.
	if len(items) == 1 && items[0].value == "" {
		return []string{"*"}
	}
	if len(items) == 0 {
		list.fail(`is missing or empty; list the columns, or write ["*"] for all of them`)
	}
	for _, item := range items {
		if item.value == nil {
			item.value = "null"
		}
		columns = append(columns, l.sql(item.required()))
	}
	if len(columns) > 1 && slices.Contains(columns, "*") {
		list.fail(`"*" must stand alone; list the columns by name`)
	}
	return columns
}

// writeMode goes by the first word, as DataX does: update(id) is update.
func writeMode(n node) WriteMode {
	text := strings.Join(strings.Fields(strings.ToLower(n.text())), " ")
	switch {
	case text == "ignore" || strings.HasPrefix(text, string(Insert)) && strings.Contains(text, "ignore"):
		return Ignore
	case text == "" || strings.HasPrefix(text, string(Insert)):
		return Insert
	case strings.HasPrefix(text, string(Replace)):
		return Replace
	case strings.HasPrefix(text, string(Update)):
		return Update
	}
	return WriteMode(n.choice("insert", "replace", "update", "insert ignore"))
}
