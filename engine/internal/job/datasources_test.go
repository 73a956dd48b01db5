package job

import (
	"net/url"
	"strings"
	"testing"
)

const oddSecret = "hunter2 @/:#%?&+"

func usingShop(t *testing.T, datasources string) Options {
	dir := t.TempDir()
	writeFile(t, dir, "secret", oddSecret+"\r\n")
	return Options{
		Datasources: writeFile(t, dir, "d.yaml", datasources),
		Environ:     []string{"PW=" + oddSecret, "HOST=db:3307", "URL=mysql://a:b%40@db/x", "LOGIN=a:b:c"},
	}
}

func TestDatasources(t *testing.T) {
	const escaped = "hunter2%20%40%2F%3A%23%25%3F%26%2B"
	if u, err := url.Parse("mysql://a:" + escaped + "@db"); err != nil || u.User.String() != url.UserPassword("a", oddSecret).String() {
		t.Fatalf("%v, %v", u, err)
	}
	at := func(urls ...string) Endpoint { return Endpoint{URLs: urls} }
	for text, want := range map[string]Endpoint{
		"shop: mysql://a:${env:PW}@${env:HOST}/x\nidle: mysql://${env:UNSET}": at("mysql://a:" + escaped + "@db:3307/x"),
		"name: n\ndatasources:\n  shop: mysql://a:${file:secret}@db":          at("mysql://a:" + escaped + "@db"),
		"shop: jdbc:mysql://${env:HOST}/x?user=a@b&password=${env:PW}":        at("jdbc:mysql://db:3307/x?user=a@b&password=" + escaped),
		"shop: ${env:URL}":              at("mysql://a:b%40@db/x"),
		"shop: mysql://${env:LOGIN}@db": at("mysql://a:b%3Ac@db"),
		"shop: {url: 'mysql://a', standby: 'mysql://b', username: 1e3, password: 007}":                            {[]string{"mysql://a", "mysql://b"}, "1e3", "007", ""},
		"\ufeff{\n\t\"datasources\": {\"shop\": {\"url\": \"mysql:\\/\\/a\", \"password\": \"${env:PW}$${x}\"}}}": {[]string{"mysql://a"}, "", oddSecret + "${x}", ""},
		"base: &b {username: u}\nshop: {<<: *b, url: 'mysql://a'}":                                                {[]string{"mysql://a"}, "u", "", ""},
	} {
		spec := mustLoad(t, readerJob("rdbmsreader", `datasource: "shop", querySql: "select 1"`), usingShop(t, text))
		same(t, spec.Copies[0].Reader.SQL.Connections[0].Endpoint, want)
	}
}

func TestDatasourceBesideOtherKeys(t *testing.T) {
	opts := usingShop(t, "shop: mysql://a:b@one\nbare: mysql://two")
	endpoints := func(parameter string, warnings ...string) (all []Endpoint) {
		for _, c := range mustLoad(t, readerJob("mysqlreader", `querySql: "select 1", `+parameter), opts, warnings...).Copies[0].Reader.SQL.Connections {
			all = append(all, c.Endpoint)
		}
		return all
	}
	shop := Endpoint{URLs: []string{"mysql://a:b@one"}}
	same(t, endpoints(`datasource: "shop", username: "u", password: "p", connection: [{}, {datasource: "bare"}, {jdbcUrl: "mysql://three"}]`, "username (the datasource has its own)"),
		[]Endpoint{shop, {[]string{"mysql://two"}, "u", "p", ""}, {[]string{"mysql://three"}, "u", "p", ""}})
	same(t, endpoints(atShop+`datasource: "shop"`, "jdbcUrl (the datasource has its own)"), []Endpoint{shop})
	same(t, endpoints(atShop+`datasource: "other"`, "so jdbcUrl is used"), []Endpoint{{URLs: []string{shopURL}}})
}

func TestRefusedDatasources(t *testing.T) {
	job := readerJob("rdbmsreader", `datasource: "shop", querySql: "select 1"`)
	mustRefuse(t, job, Options{}, `the datasource "shop" is not defined; pass --datasources`)
	mustRefuse(t, job, Options{Datasources: "absent.yaml"}, "absent.yaml")
	for text, want := range map[string]string{
		"shops: mysql://a:hunter2@db":            `(did you mean "shops"?), which has: shops`,
		"shop:mysql://a:hunter2@db":              "must give each datasource a name",
		"{shop:hunter2}":                         "which has: shop…",
		"shop: mysql://a:${env:UNSET}@db":        "shop: the environment variable UNSET is not set",
		"shop: mysql://a:${file:absent}@db":      "read secret",
		"shop: mysql://a:${hunter2}@db":          "write a secret as ${env:NAME}",
		"shop: {password:hunter2}":               "shop.url: is missing",
		"shop:\n  password: *hunter2":            "put it in quotes",
		"shop:\n  password: !hunter2":            "line 2, column 13: a value that starts with ! or &",
		"shop:\n  password: &hunter2":            "line 2, column 13: a value that starts with ! or &",
		"shop:\n  url: a\n  password: @hunter2":  "line 3",
		"shop:\n  password: {{hunter2}}":         "a key must be text",
		"shop: mysql://a\nshop: mysql://hunter2": "line 2, column 1: this key is given twice",
		"shop: db2://a:hunter2@db/x":             "db2 is not supported",
	} {
		mustRefuse(t, job, usingShop(t, text), want)
	}
}

func TestSites(t *testing.T) {
	opts := usingShop(t, "shop: {url: 'mysql://a/d', site: ' EU-west_1.a '}\ntwin: {url: 'mysql://b/d', site: eu-WEST_1.a}\nfar: {url: 'mysql://c/d', site: 7}\nbare: mysql://d/d")
	reader := func(other string) string {
		return readerJob("mysqlreader", `column: ["*"], table: "t", connection: [{datasource: "shop"}, {datasource: "`+other+`"}]`)
	}
	same(t, mustLoad(t, reader("twin"), opts).Copies[0].Reader.Site(), "eu-west_1.a")
	mustRefuse(t, reader("far"), opts, "its site is 7, and that of the first connection eu-west_1.a; a reader runs at one site")
	mustRefuse(t, writerJob("mysqlwriter", `column: ["*"], table: "t", connection: [{datasource: "shop"}, {datasource: "bare"}]`), opts, "its site is none")
	native, _ := mustConvert(t, reader("twin"), opts)
	same(t, mustLoad(t, native, Options{}).Copies[0].Reader.Site(), "eu-west_1.a")
	for _, name := range []string{"a b", "a/b", "é", strings.Repeat("a", 64)} {
		mustRefuse(t, reader("shop"), usingShop(t, "shop: {url: 'mysql://a', site: '"+name+"'}"), "shop.site: must be a site's name")
	}
}
