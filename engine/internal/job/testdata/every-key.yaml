name: shop
system_schema: sync
home: east
late_echo: 10s
resume: true
dry_run: true
report_interval: 1m
speed: {channels: 8, bytes_per_second: 1MiB, records_per_second: 500, queue_bytes: 65536}
error_limit: {fraction: 0.5}
text: {time_zone: "+08:00", datetime_format: yyyyMMddHH, date_format: yyyyMMdd, time_format: HHmm, extra_formats: [yyMMdd], encoding: gbk}
datasources:
  east: mysql://a@one/own
  west: {url: "mysql://two", standby: ["mysql://three"], username: bob, password: 007, site: West-2}
pipelines:
  - from: east
    to: west
    follow: false
    snapshot: false
    protect: {max_threads_running: 30, max_lag: 10s, replicas: [west, "mysql://four"]}
    split_factor: 2
    from_session: set @a = 1
    probes: [select 0]
    check_replica: true
    stored_encoding: gbk
    pre_sql: [alter table @table disable keys]
    post_sql: [analyze table @table]
    to_session: [set @b = 2]
    batch_rows: 100
    batch_bytes: 1KiB
    allow_rounding: true
    empty_as_null: true
    exclude: tmp_*
    where: id > 0;
    columns: id, concat(a, b)
    incremental: {column: id, overlap: 100}
    plugins: [trim]
    tables:
      - shop.*
      - from: t_[0-3]
        to: all
        exclude: [t_2]
        columns: [id]
        to_columns: [key]
        where: ""
        split_key: id
        write: ignore
        create: false
        incremental: {column: at, overlap: 5m}
        plugins:
          - use: x.wasm
            columns: [id]
            config: {keep: 2, on: true, text: "2", code: 007, deep: {a: [1.50, null]}}
            sha256: "abababababababababababababababababababababababababababababababab"
            limits: {memory: 1MiB, output: 2, log: 3, module: 4, time: 5s}
            grant: [clock, random]
            on_trap: isolate
      - {query: select 1;, to: one, where: "", incremental: false}
  - from:
      file:
        path: [a.csv]
        columns: [{index: 1, type: date, format: yyyy}, {value: ""}]
        delimiter: \t
        encoding: gbk
        compress: zip
        skip_header: true
        null_text: \N
        skip_empty_lines: false
        quotes: false
        trim: true
    to: sqlite:x.db
    tables: people
  - from: sqlite:x.db
    tables: [people]
    to:
      file:
        path: out
        name: p
        suffix: .sql
        format: sql
        table: t
        delimiter: ;
        line_delimiter: "\r\n"
        encoding: gbk
        compress: gzip
        null_text: ""
        date_format: yyyy
        header: [a, b]
        byte_encoding: base64
  - from:
      stream: {rows_per_channel: 2, columns: [{type: date, value: 2024, format: yyyy}, {random: "1,2"}]}
    to:
      stream: {print: false, delimiter: "|", encoding: gbk, path: out, name: s}
  - from: west
    to: sqlite:x.db
    follow: true
    start: {file: binlog.000007, position: 157}
    mode: column
    ddl: false
    convert: true
    tolerate_missing_columns: true
    lose_cascades: true
    mark: NOT_D
    marker: {use: judge, limits: {log: 1}}
    values: lookup
    lookup: {threads: 2, skip_missing: true}
    load: {threads: 8, batch_rows: 100, timeout: 200ms, in_flight: 5, buffer_bytes: 1MiB, buffer_rows: 1000, batching: false}
    skip: {load_errors: true, ddl_errors: true, requests: true}
    log: {reader: short, load: detailed}
    requests: otter.again
    heartbeat: {sql: select 1;, interval: 1s, failures: 2, switch: false}
    exclude_columns: secret
    rename: {a: b, c: d}
    files: {from: /a, to: /b, columns: [x], omit: [x], separator: ";", threads: 2, skip_unchanged: false, keep_newer: false, missing: skip, on_delete: mirror}
    tables:
      - from: shop.items
        to: [items, search]
        id: 7
        mode: row
        weight: -1
        groups: [[width, height], "x, y"]
        exclude_columns: [cost]
        rename: {C: e}
        files: {to: /c, columns: [y]}
      - shop.*
