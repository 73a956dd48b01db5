// What surrounds every page.
import { call } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { go, may } from "./lib/session.js";
import { icon } from "./ui/icons.js";
import { button, link } from "./ui/parts.js";

/** @param {import("./ui/icons.js").Icon} name @param {string} label */
const entry = (name, label) => link([icon(name), label], name === "overview" ? "/" : `/${name}`);

async function signOut() {
  await call("DELETE", "/sessions/current");
  dispatchEvent(new Event("signed-out"));
  go("/");
}

/** @param {Caller} caller @param {HTMLElement} main */
export function shell(caller, main) {
  const menu = h("button", {
    type: "button", class: "button menu", "aria-label": "Menu", "aria-expanded": "false", "aria-controls": "sections",
    onclick() { menu.ariaExpanded = String(menu.ariaExpanded !== "true"); },
  }, icon("menu"));
  const skip = h("a", { class: "skip button", href: "#/", onclick(event) { event.preventDefault(); main.focus(); } }, "Skip to the content");
  return [skip, h("div", "shell",
    h("aside", "",
      link([h("img", { src: "icon.svg", alt: "", width: 28, height: 28 }), "Millrace"], "/", "brand"), menu,
      h("nav", { id: "sections", "aria-label": "Sections" },
        entry("overview", "Overview"), entry("runs", "Runs"), entry("sources", "Data sources"), entry("plugins", "Plugins"),
        entry("alerts", "Alerts"), entry("usage", "Usage"),
        may("admin") && [h("p", "", "Administration"), may("operator") && [entry("tenants", "Tenants"), entry("workers", "Workers")],
          entry("users", "Users"), entry("tokens", "Tokens"), entry("audit", "Audit log")],
        h("div", "caller", link([h("strong", "", caller.name), h("small", "", `${caller.tenant} · ${caller.role}`)], "/account"), button("Sign out", signOut, "small")))),
    main)];
}

/** Marks the section that a path is in, and folds a narrow screen's menu. @param {string} path */
export function markSection(path) {
  const section = `#/${path.split("/")[1]}`.replace("jobs", "");
  for (const a of document.querySelectorAll("#sections a")) a.ariaCurrent = a.getAttribute("href") === section ? "page" : null;
  document.querySelector(".menu")?.setAttribute("aria-expanded", "false");
}
