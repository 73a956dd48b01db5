// What the API gives, as package model declares it, and the types that the console's modules share.

type Child = Node | string | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>;
type Tone = "good" | "busy" | "warn" | "bad" | "idle";
/** A visit to a page. The signal is aborted when the page is left. */
interface Visit { signal: AbortSignal; id: string }
interface Column<T> { title: string; cell: (item: T) => Child; kind?: "number" | "actions" | "wrap" | "minor" | "number minor" }
/** Part of a page that draws itself again. */
interface Region { node: HTMLElement; refresh: () => Promise<void> }
/** The values of a form's controls by name. A box that is not ticked is absent. */
type Values = Record<string, string>;

interface Meta { id: string; created: string }
interface Page<T> { items: T[]; next?: string }
type Role = "viewer" | "editor" | "admin" | "operator";
interface Caller { name: string; kind: "user" | "token"; role: Role; tenant: string; tenant_id: string }
interface Quota {
  runs: number; channels: number; bytes_per_second: number; plugin_cores: number;
  plugin_memory_bytes: number; run_memory_bytes: number; stored_bytes: number;
}
interface Used { rows: number; bytes: number; run_seconds: number; plugin_seconds: number }
interface Tenant extends Meta { name: string; operator: boolean; allow: string[]; quota: Quota; used: Used }
interface Usage extends Omit<Quota, "run_memory_bytes"> { quota: Quota; queued: number; memory_bytes: number; total: Used }
interface ClusterWorker {
  id: string; name: string; site?: string; version: string; healthy: boolean; started: string; seen: string;
  tasks: number; max_tasks: number; rows_per_second: number; bytes_per_second: number; memory_bytes: number;
}
interface Workers { temporal?: string; items: ClusterWorker[] }
interface Account extends Meta { name: string; role: Role; expires?: string }
interface AuditEntry extends Meta { actor: string; action: string; subject?: string; status?: number; address?: string }
interface Webhook extends Meta { name: string; host: string; lag_seconds: number; stuck_seconds: number; mute_seconds: number; failure?: string }
interface Alert extends Meta { job: string; job_name: string; kind: string; message: string; sent: string }

interface Datasource extends Meta { name: string; kind: string; url: string; standbys: string[]; aside?: number; site?: string; username?: string; has_password: boolean; ca?: string }
interface Probe { url: string; error?: string; tables: number; can_follow: boolean; cannot_follow?: string }
interface SourceTable { database: string; name: string; pattern: string }
interface GridRow { origin: number; cells: (string | null)[]; dirty?: string }
interface Grid { columns: string[]; types: string[]; rows: GridRow[] }
interface Preview { before: Grid; after: Grid }

interface ConfigKey { name: string; type: string; required: boolean; secret: boolean; default?: string; help?: string }
interface Manifest { name: string; help: string; keys: ConfigKey[] }
interface Module extends Meta { name: string; version: number; digest: string; size: number; holds: Manifest[] }

interface Definition { text: string; vars?: Values; datasources?: string; plugins?: string[]; modules?: Values; settings?: Values }
interface Policy { cron?: string; time_zone?: string; retries?: number; retry_delay_seconds?: number; no_resume?: boolean }
interface Link { from: string; to: string; follow: boolean }
interface Pin { use: string; name: string; version: number; digest: string }
interface Shape { links: Link[]; home?: string; follows: boolean; channels: number; datasources: string[]; pins: Pin[] }
interface Job extends Meta { name: string; revision: number; shape: Shape; policy: Policy; next_run?: string; failure?: string; last_run?: Run }
interface Revision extends Meta { number: number; author: string; note?: string; definition: Definition }
interface Problem { line?: number; column?: number; message: string }
interface Verdict { problems: Problem[]; warnings: string[]; shape?: Shape }
interface Conflict {
  time: string; table: string; kind: string; key: string; from: string; at: string; winner: string;
  before: string; after: string; found: string; reason?: string;
}

interface Counts { read: number; written: number; filtered: number; dirty: number; bytes: number; conflicts: number }
interface PipelineProgress extends Counts { link: number; name: string; phase: string; lag_seconds: number; position?: string }
interface Progress extends Counts {
  expected: number; rows_per_second: number; lag_seconds: number; paused?: string; memory_bytes: number;
  stages?: Record<string, number>; pipelines?: PipelineProgress[];
}
interface Run extends Meta {
  job: string; job_name: string; revision: number; kind: "run" | "verify" | "repair"; trigger: string;
  options: { dry_run?: boolean; restart?: boolean }; throttle?: { bytes_per_second: number; records_per_second: number };
  state: "queued" | "running" | "stopping" | "stopped" | "done" | "failed";
  waiting?: string; failures: number; retry?: string; started?: string; ended?: string; error?: string; progress: Progress;
}
interface TableProgress extends Counts { name: string; expected: number; splits: number; splits_done: number }
interface Sample { time: string; rows_per_second: number; bytes_per_second: number; lag_seconds: number }
interface Details { tables?: TableProgress[]; samples?: Sample[]; summary?: string }
interface LogLine { seq: number; time: string; level: string; message: string }
interface DirtyRow { seq: number; line: string }
interface Output { seq: number; data: string }

/** A plugin as the New job flow has it. */
interface Step { use: string; manifest: Manifest; columns: string[]; config: Values }
/** The choices of the New job flow so far. */
interface Draft {
  source?: Datasource; target?: Datasource; probes: Map<string, Probe[]>; tables: SourceTable[]; plugins: Step[];
  name: string; follow: boolean; write: string;
}
/** A stage of that flow. `leave` throws if the stage is not complete. */
interface Stage { node: Child; leave: () => unknown }
