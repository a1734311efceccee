// Joins two changes to one value: a table by its keys, a list by its items, a text by its lines.

/** @import { Json } from "./html.js" */
/** @typedef {{path: string[], mine: any, theirs: any, joinable: boolean}} Conflict */
/** @typedef {"mine" | "theirs" | "both"} Choice */
/** @typedef {(conflict: Conflict) => Choice} Choose */
/** @typedef {{start: number, end: number, items: string[]}} Hunk It replaces `start` to `end`. */

const MAX_COMPARED_CELLS = 4_000_000;
/** A blank line, a Markdown heading or a TOML table: what follows does not go on from above. */
const NEW_SECTION = /^\s*($|#|\[)/;

/**
 * `base` with the changes of both `mine` and `theirs`. Where they clash, `choose` decides.
 * @param {any} base
 * @param {any} mine
 * @param {any} theirs
 * @param {Choose} choose
 * @param {string[]} [path]
 * @returns {any}
 */
export function merge(base, mine, theirs, choose, path = []) {
  if (same(mine, theirs) || same(base, theirs)) return mine;
  if (same(base, mine)) return theirs;
  if (isTable(mine) && isTable(theirs)) {
    const members = Object.keys({ ...theirs, ...mine }).map((key) => [
      key,
      merge(base?.[key], mine[key], theirs[key], choose, [...path, key]),
    ]);
    return Object.fromEntries(members.filter(([, value]) => value !== undefined));
  }
  const all = [base ?? mine?.slice?.(0, 0), mine, theirs];
  const clash =
    (/** @type {(items: string[]) => unknown} */ shown) =>
    (/** @type {string[]} */ my, /** @type {string[]} */ their) =>
      choose({ path, mine: shown(my), theirs: shown(their), joinable: true });
  if (all.every(Array.isArray)) {
    const parsed = (/** @type {string[]} */ items) => items.map((item) => JSON.parse(item));
    const lists = all.map((list) => list.map(canonical));
    return parsed(mergeItems(lists, clash(parsed)));
  }
  if (all.every((each) => typeof each === "string") && all.some((each) => each.includes("\n"))) {
    const joined = (/** @type {string[]} */ lines) => lines.join("\n");
    const texts = all.map((text) => (text ? text.replace(/\n$/, "").split("\n") : []));
    return joined(mergeItems(texts, clash(joined))) + (theirs.endsWith("\n") ? "\n" : "");
  }
  return choose({ path, mine, theirs, joinable: false }) === "theirs" ? theirs : mine;
}

/**
 * What turns `before` into `after`, as a JSON merge patch. It leaves out all that is the same, so
 * a secret that the Host has hidden is never written back.
 * @param {Json} before
 * @param {Json} after
 * @returns {Json}
 */
export function patchBetween(before, after) {
  const changed = Object.keys({ ...before, ...after }).filter(
    (key) => !same(before[key], after[key]),
  );
  const patch = (/** @type {any} */ from, /** @type {any} */ to) =>
    isTable(from) && isTable(to) ? patchBetween(from, to) : (to ?? null);
  return Object.fromEntries(changed.map((key) => [key, patch(before[key], after[key])]));
}

/** Whether two values say the same, in whatever order their keys are. @param {unknown} a @param {unknown} b */
export function same(a, b) {
  return a === b || canonical(a) === canonical(b);
}

/** @param {unknown} value @returns {value is Json} */
export function isTable(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** @param {unknown} value */
function canonical(value) {
  const sorted = (/** @type {Json} */ table) =>
    Object.entries(table)
      .filter(([, member]) => member != null)
      .sort(([a], [b]) => (a < b ? -1 : 1));
  return JSON.stringify(value ?? null, (_, each) =>
    isTable(each) ? Object.fromEntries(sorted(each)) : each,
  );
}

/**
 * @param {string[][]} versions The base, mine and theirs.
 * @param {(mine: string[], theirs: string[]) => Choice} choose
 */
function mergeItems([base, ...sides], choose) {
  const changes = sides
    .flatMap((items, side) => hunks(base, items).map((hunk) => ({ ...hunk, side })))
    .sort((a, b) => a.start - b.start || a.end - b.end);
  /** @type {string[][]} */
  const parts = [];
  let done = 0;
  for (let next = 0; next < changes.length; ) {
    const group = [changes[next++]];
    while (next < changes.length && group.some((hunk) => overlap(hunk, changes[next]))) {
      group.push(changes[next++]);
    }
    const [start, end] = [group[0].start, Math.max(...group.map((hunk) => hunk.end))];
    const [mine, theirs] = [0, 1].map((side) => {
      const own = group.filter((hunk) => hunk.side === side);
      return applied(base, own, start, end);
    });
    parts.push(base.slice(done, start));
    done = end;
    if (group.length === 1) parts.push(group[0].items);
    else if (same(mine, theirs)) parts.push(mine);
    else parts.push(chosen(start === end ? "both" : choose(mine, theirs), mine, theirs));
  }
  return [...parts, base.slice(done)].flat();
}

/** @param {Choice} choice @param {string[]} mine @param {string[]} theirs */
function chosen(choice, mine, theirs) {
  if (choice !== "both") return choice === "mine" ? mine : theirs;
  // One holds the other if a save arrived, and only its answer was lost.
  const holds = (/** @type {string[]} */ whole, /** @type {string[]} */ part) =>
    `\n${whole.join("\n")}\n`.includes(`\n${part.join("\n")}\n`);
  if (holds(theirs, mine)) return theirs;
  if (holds(mine, theirs)) return mine;
  // What goes on from the lines above stays next to them.
  return NEW_SECTION.test(mine[0] ?? "") ? [...theirs, ...mine] : [...mine, ...theirs];
}

/** Whether `later` cannot be applied without regard to `earlier`. @param {Hunk} earlier @param {Hunk} later */
function overlap(earlier, later) {
  if (later.start !== earlier.end) return later.start < earlier.end;
  if (later.start !== later.end) return false;
  const goesOnFromRemoved = !earlier.items.length && !NEW_SECTION.test(later.items[0]);
  return earlier.start === earlier.end || goesOnFromRemoved;
}

/** @param {string[]} base @param {Hunk[]} changes @param {number} start @param {number} end */
function applied(base, changes, start, end) {
  const parts = changes.map((hunk, index) => [
    base.slice(changes[index - 1]?.end ?? start, hunk.start),
    hunk.items,
  ]);
  return [...parts.flat(2), ...base.slice(changes.at(-1)?.end ?? start, end)];
}

/**
 * The changes from `a` to `b`, by the longest common subsequence. A changed stretch that is too
 * long for that counts as one change.
 * @param {string[]} a
 * @param {string[]} b
 * @returns {Hunk[]}
 */
function hunks(a, b) {
  let [skip, endA, endB] = [0, a.length, b.length];
  while (skip < endA && a[skip] === b[skip]) skip++;
  while (endA > skip && endB > skip && a[endA - 1] === b[endB - 1])
    [endA, endB] = [endA - 1, endB - 1];
  const affordable = (endA - skip) * (endB - skip) <= MAX_COMPARED_CELLS;
  if (!affordable) return [{ start: skip, end: endA, items: b.slice(skip, endB) }];
  const common = Array.from({ length: endA - skip }, () => new Uint16Array(endB - skip));
  const from = (/** @type {number} */ i, /** @type {number} */ j) =>
    common[i - skip]?.[j - skip] ?? 0;
  for (let i = endA - 1; i >= skip; i--) {
    for (let j = endB - 1; j >= skip; j--) {
      common[i - skip][j - skip] =
        a[i] === b[j] ? from(i + 1, j + 1) + 1 : Math.max(from(i + 1, j), from(i, j + 1));
    }
  }
  /** @type {Hunk[]} */
  const found = [];
  for (let i = skip, j = skip; i < endA || j < endB; ) {
    if (i < endA && j < endB && a[i] === b[j]) {
      [i, j] = [i + 1, j + 1];
      continue;
    }
    if (found.at(-1)?.end !== i) found.push({ start: i, end: i, items: [] });
    const hunk = found[found.length - 1];
    if (i < endA && from(i + 1, j) >= from(i, j + 1)) hunk.end = ++i;
    else hunk.items.push(b[j++]);
  }
  return found;
}
