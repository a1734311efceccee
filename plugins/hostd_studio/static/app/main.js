import { render } from "preact";
import { followApprovals } from "./core/approvals.js";
import { connect, takeKeyFromLink } from "./core/connection.js";
import { html } from "./core/html.js";
import { followPreferences } from "./core/preferences.js";
import { followLocation } from "./core/router.js";
import { Shell } from "./shell.js";

takeKeyFromLink();
followLocation();
followPreferences();
followApprovals();
connect();
render(html`<${Shell} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
