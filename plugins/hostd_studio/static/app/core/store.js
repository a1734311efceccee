// Values that components share, and values that outlast the page.

import { useLayoutEffect, useMemo, useState } from "preact/hooks";

const PREFIX = "hostd.1.";

/** @type {Map<string, Store<any>>} */
const unsaved = new Map();

/** What the user has entered, and a reload would lose. The browser asks first. */
const atRisk = new Set();
/** This tab's drafts, as it last wrote them. @type {Map<string, string>} */
const written = new Map();
addEventListener("beforeunload", (event) => {
  // Storage may be full, or another tab may have written its own draft over one.
  const displaced = [...written].some(([name, text]) => localStorage.getItem(name) !== text);
  if (displaced || atRisk.size > 0) event.preventDefault();
});

/** @template T */
export class Store {
  /** @type {Set<(value: T) => void>} */
  #watchers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const watcher of [...this.#watchers]) watcher(value);
  }

  /** @param {(value: T) => void} watcher */
  watch(watcher) {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }
}

/**
 * @template T
 * @param {Store<T>} store
 */
export function useStore(store) {
  const [, setVersion] = useState(0);
  useLayoutEffect(() => store.watch(() => setVersion((version) => version + 1)), [store]);
  return store.value;
}

/**
 * A store that is kept in the browser. Setting it to `fallback` removes it from there.
 * @template T
 * @param {string} key
 * @param {T} fallback
 * @returns {Store<T>}
 */
export function stored(key, fallback) {
  const name = PREFIX + key;
  const store = new Store(fallback);
  try {
    store.value = JSON.parse(localStorage.getItem(name) ?? "null") ?? fallback;
  } catch {
    // A damaged value reads as none.
  }
  store.watch((value) => {
    if (value !== fallback && key.startsWith("draft.")) written.set(name, JSON.stringify(value));
    else written.delete(name);
    try {
      if (value === fallback) localStorage.removeItem(name);
      else localStorage.setItem(name, JSON.stringify(value));
    } catch {
      // With storage full, the value lasts as long as the page.
    }
  });
  return store;
}

/**
 * What the user has typed and not yet sent.
 * @template T
 * @param {string} key
 * @param {T} empty
 * @returns {[T, (value: T) => void]}
 */
export function useDraft(key, empty) {
  const store = useMemo(() => stored(`draft.${key}`, empty), [key]);
  return [useStore(store), (value) => store.set(value)];
}

/**
 * A draft that outlasts its component but not the page, since it is too large or too brief to store.
 * @template T
 * @param {string} key
 * @param {T} empty
 * @returns {[T, (change: (value: T) => T) => void]}
 */
export function useUnsaved(key, empty) {
  const store = unsaved.get(key) ?? new Store(empty);
  unsaved.set(key, store);
  return [useStore(store), (change) => store.set(change(store.value))];
}

/** Empties a draft, its unsaved part too. @param {string} key */
export function forgetDraft(key) {
  stored(`draft.${key}`, null).set(null);
  unsaved.delete(key);
  setAtRisk(key, false);
}

/** @param {unknown} entry @param {boolean} risked Whether a reload would lose it. */
export function setAtRisk(entry, risked) {
  if (risked) atRisk.add(entry);
  else atRisk.delete(entry);
}

/** The same, for as long as a component shows. @param {boolean} risked */
export function useAtRisk(risked) {
  useLayoutEffect(() => {
    const entry = Symbol();
    setAtRisk(entry, risked);
    return () => setAtRisk(entry, false);
  }, [risked]);
}

export function forgetDrafts() {
  unsaved.clear();
  atRisk.clear();
  written.clear();
  for (const name of Object.keys(localStorage)) {
    if (name.startsWith(`${PREFIX}draft.`)) localStorage.removeItem(name);
  }
}

/** Calls back once, when another tab changes a stored value. @param {string} key @param {() => void} callback */
export function onceStoredElsewhere(key, callback) {
  addEventListener("storage", function check(event) {
    if (event.key !== PREFIX + key) return;
    removeEventListener("storage", check);
    callback();
  });
}
