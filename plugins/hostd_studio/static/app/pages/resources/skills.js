import { useState } from "preact/hooks";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { ProjectPicker } from "../../ui/choices.js";
import { ICONS } from "../../ui/icons.js";
import { Section } from "../../ui/layout.js";
import { Empty, Loaded, Notice } from "../../ui/states.js";

/** @import { SkillList } from "../../core/protocol.js" */

export function Skills() {
  const [cwd, setCwd] = useState("");
  const found = useQuery("skill.list", cwd ? { cwd } : {}, { everyMs: 5000 });
  const list = (/** @type {SkillList} */ { skills, problems }) => html`
    ${problems.map((problem) => html`<${Notice}>${problem}<//>`)}
    ${
      skills.length
        ? html`<div class="list">
            ${skills.map(
              ({ name, description, path }) => html`<div>
                <strong>${name}</strong>
                <p>${description}</p>
                <small class="clip mono">${tilde(path)}</small>
              </div>`,
            )}
          </div>`
        : html`<${Empty} icon=${ICONS.file} title=${t("No skills yet")}>
            ${t("A skill is a folder with a SKILL.md. Put it under skills in hostd's home.")}
          <//>`
    }
  `;
  return html`<${Section} title=${t("Skills")}
    about=${t("Instructions that an agent reads when a task calls for them.")}
    actions=${html`<${ProjectPicker} value=${cwd} onChange=${setCwd} />`}>
    <${Loaded} query=${found}>${list}<//>
  <//>`;
}
