// Where the user is, kept in the fragment: #/sessions/ID/timeline, or #/sessions?cwd=/work.

import { Store } from "./store.js";

/** @typedef {{path: string[], query: URLSearchParams}} Route */

export const route = new Store(/** @type {Route} */ ({ path: [], query: new URLSearchParams() }));

export function followLocation() {
  const read = () => {
    const [path, ...query] = location.hash.slice(1).split("?");
    route.set({
      path: path.split("/").filter(Boolean).map(decoded),
      query: new URLSearchParams(query.join("?")),
    });
  };
  addEventListener("hashchange", read);
  read();
}

/** @param {string[]} path @param {Record<string, string>} [query] */
export function link(path, query) {
  return `#/${path.map(encodeURIComponent).join("/")}${query ? `?${new URLSearchParams(query)}` : ""}`;
}

/** @param {string[]} path @param {Record<string, string>} [query] */
export function go(path, query) {
  location.hash = link(path, query);
}

/**
 * Keeps a page's filters in the address, without a step in the history. Empty ones are left out.
 * @param {Record<string, string | null>} values
 */
export function setQuery(values) {
  const given = /** @type {string[][]} */ (Object.entries(values).filter(([, value]) => value));
  const { path } = route.value;
  route.set({ path, query: new URLSearchParams(given) });
  history.replaceState(null, "", link(path, given.length ? Object.fromEntries(given) : undefined));
}

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
