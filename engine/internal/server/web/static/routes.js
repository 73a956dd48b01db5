import { editorPage } from "./job/editor.js";
import { jobPage } from "./job/page.js";
import { accountPage } from "./pages/account.js";
import { alertsPage } from "./pages/alerts.js";
import { auditPage } from "./pages/audit.js";
import { overviewPage } from "./pages/overview.js";
import { pluginsPage } from "./pages/plugins.js";
import { runsPage } from "./pages/runs.js";
import { sourcesPage } from "./pages/sources.js";
import { tenantsPage } from "./pages/tenants.js";
import { tokensPage } from "./pages/tokens.js";
import { usagePage } from "./pages/usage.js";
import { usersPage } from "./pages/users.js";
import { workersPage } from "./pages/workers.js";
import { runPage } from "./run/page.js";
import { wizardPage } from "./wizard/page.js";

/** Each page's path, and the least role that it needs. The first match wins. @type {[string, Role, (visit: Visit) => Child | Promise<Child>][]} */
export const routes = [
  ["/", "viewer", overviewPage],
  ["/jobs/new", "editor", wizardPage],
  ["/jobs/write", "editor", editorPage],
  ["/jobs/ID", "viewer", jobPage],
  ["/jobs/ID/edit", "editor", editorPage],
  ["/runs", "viewer", runsPage],
  ["/runs/ID", "viewer", runPage],
  ["/sources", "viewer", sourcesPage],
  ["/plugins", "viewer", pluginsPage],
  ["/alerts", "viewer", alertsPage],
  ["/usage", "viewer", usagePage],
  ["/account", "viewer", accountPage],
  ["/users", "admin", usersPage],
  ["/tokens", "admin", tokensPage],
  ["/audit", "admin", auditPage],
  ["/tenants", "operator", tenantsPage],
  ["/workers", "operator", workersPage],
];
