// The second half of a browser's login. It goes with every request to this origin, as the cookie
// does, so a line typed in the console reaches /rpc just as Studio's own code does.

import { stored } from "./store.js";

/** It arrives in the fragment, which no server sees. */
export function takeKeyFromLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (link.has("key")) stored("key", "").set(link.get("key") ?? "");
  if (link.has("key") || location.pathname !== "/") {
    history.replaceState(null, "", `/#/${link.get("page") ?? ""}`);
  }
}

export function sendKeyWithRequests() {
  const plainFetch = window.fetch;
  window.fetch = async (resource, options) => {
    const request = new Request(resource, options);
    if (isOwn(request.url)) request.headers.set("Studio-Key", key());
    return plainFetch(request);
  };
  window.WebSocket = class extends WebSocket {
    /** @param {string | URL} url @param {string | string[]} [protocols] */
    constructor(url, protocols) {
      super(url, isOwn(url) ? ["hostd", `key.${key()}`] : protocols);
    }
  };
}

/** Read each time, since a login in another tab replaces it. */
function key() {
  return stored("key", "").value.replace(/[^\w-]/g, "");
}

/** @param {string | URL} url */
function isOwn(url) {
  return new URL(url, location.href).host === location.host;
}
