import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { go, link } from "../../core/router.js";
import { useDraft } from "../../core/store.js";
import { Button } from "../../ui/controls.js";
import { Form } from "../../ui/forms.js";
import { Sheet } from "../../ui/layout.js";
import { SchemaFields, useParamSchema } from "../../ui/schema-form.js";
import { Spinner } from "../../ui/states.js";
import { fromForm, useJobForm } from "./fields.js";

/** @import { Json } from "../../core/html.js" */

/** One job, to run now. */
export function Submission() {
  const [draft, setDraft] = useDraft("job", /** @type {Json | null} */ (null));
  const { blank, fieldsOf } = useJobForm();
  const list = useParamSchema("jobs.submit", "jobs");
  const { batch, ...form } = /** @type {Json} */ ({ ...blank, ...draft });
  async function submit() {
    const queued = await call("jobs.submit", { jobs: [fromForm(form)], batch });
    go(["jobs", "queue", `${queued.batch}-1`]);
    setDraft(null);
  }
  const change = (/** @type {Json} */ changed) =>
    setDraft({ place: "", ...changed, batch: newBatch() });
  return html`<${Sheet} title=${t("New job")} back=${link(["jobs", "queue"])}>
    ${
      list
        ? html`<${Form} onSubmit=${submit} actions=${html`<${Button} kind="primary">${t("Submit")}<//>`}>
            <${SchemaFields} schema=${{ ...list.items, $defs: list.$defs }} fields=${fieldsOf(form)}
              value=${form} onChange=${change} />
          <//>`
        : html`<${Spinner} />`
    }
  <//>`;
}

/** An id for jobs to submit. If the answer is lost, sending them again under it queues nothing twice. */
export function newBatch() {
  const digits = crypto.getRandomValues(new Uint8Array(10));
  return Array.from(digits, (digit) => (digit % 16).toString(16)).join("");
}
