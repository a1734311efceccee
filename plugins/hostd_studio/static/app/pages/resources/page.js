import { useHas } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Sheet, Tabbed } from "../../ui/layout.js";
import { Memory } from "./memory.js";
import { Servers } from "./servers.js";
import { Skills } from "./skills.js";

/** @type {import("../index.js").Page} */
export const page = {
  id: "resources",
  title: () => t("Resources"),
  icon: "M12 3 3 8l9 5 9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  needs: ["mcp.list", "skill.list", "memory.get"],
  View: Resources,
};

/** @param {import("../../core/router.js").Route} route */
function Resources({ path: [tab] }) {
  const has = useHas();
  const views = [
    has("mcp.list") && ["mcp", t("MCP servers"), html`<${Servers} />`],
    has("skill.list") && ["skills", t("Skills"), html`<${Skills} />`],
    has("memory.get") && ["memory", t("Memory"), html`<${Memory} />`],
  ];
  return html`<${Sheet} title=${page.title()} about=${t("What the agents can use, and what they know.")}>
    <${Tabbed} base=${["resources"]} chosen=${tab} views=${views} />
  <//>`;
}
