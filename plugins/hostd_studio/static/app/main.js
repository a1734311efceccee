import { render } from "preact";
import { followApprovals } from "./core/approvals.js";
import { connect } from "./core/connection.js";
import { html } from "./core/html.js";
import { sendKeyWithRequests, takeKeyFromLink } from "./core/key.js";
import { followPreferences } from "./core/preferences.js";
import { followQuestions } from "./core/questions.js";
import { followLocation } from "./core/router.js";
import { Shell } from "./shell.js";

takeKeyFromLink();
sendKeyWithRequests();
followLocation();
followPreferences();
followApprovals();
followQuestions();
connect();
render(html`<${Shell} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
