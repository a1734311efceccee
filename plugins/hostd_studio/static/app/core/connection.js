// The one WebSocket to the Host. It comes back by itself, and each time is a new `epoch`, on
// which queries ask again and subscriptions go on from where they were.

import { t } from "./i18n.js";
import { forgetDrafts, onceStoredElsewhere, Store, stored, useStore } from "./store.js";

/** @import { Json } from "./html.js" */
/** @import { ErrorKind, Methods, Notifications } from "./protocol.js" */

const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 2000;

export const status = new Store(
  /** @type {"connecting" | "online" | "offline" | "restarting" | "logged-out"} */ ("connecting"),
);
export const epoch = new Store(0);
export const userHome = new Store("");
/** @type {Store<Set<string>>} */
export const methods = new Store(new Set());

/** @type {Map<number, {method: string, resolve: (result: any) => void, reject: (error: Error) => void}>} */
const pending = new Map();
const notifications = new EventTarget();
/** @type {WebSocket | undefined} */
let socket;
let lastId = 0;
let retryMs = FIRST_RETRY_MS;
let build = "";

export class RpcError extends Error {
  /** @param {string} message @param {string} kind @param {Json} [data] @param {string} [method] */
  constructor(message, kind, data = {}, method = "") {
    super(message);
    this.kind = kind;
    this.data = data;
    this.method = method;
  }
}

/** @param {unknown} error @param {ErrorKind | "disconnected"} kind */
export function isKind(error, kind) {
  return error instanceof RpcError && error.kind === kind;
}

/** Whether a call was sent and not answered, so that it may have run. @param {unknown} error */
export function wasCutOff(error) {
  return error instanceof RpcError && error.kind === "disconnected" && Boolean(error.data.sent);
}

/** For a call that may itself end the connection. One that was not sent still fails. @param {unknown} error */
export function unlessDisconnected(error) {
  if (!wasCutOff(error)) throw error;
}

/** Ends every login. It succeeds only once the Host refuses this one. */
export async function logOut() {
  await call("studio.logout").catch(unlessDisconnected);
  if (!(await isRefused())) throw new Error(t("The Host did not confirm the logout. Try again."));
}

/**
 * @template {keyof Methods} M
 * @param {M} method
 * @param {{} extends Methods[M]["params"] ? [Methods[M]["params"]?] : [Methods[M]["params"]]} rest
 * @returns {Promise<Methods[M]["result"]>}
 */
export function call(method, ...rest) {
  const [params = {}] = rest;
  return new Promise((resolve, reject) => {
    if (socket?.readyState !== WebSocket.OPEN) {
      throw new RpcError(t("Not connected. Nothing was sent."), "disconnected");
    }
    pending.set(++lastId, { method, resolve, reject });
    socket.send(JSON.stringify({ jsonrpc: "2.0", id: lastId, method, params }));
  });
}

/**
 * @template {keyof Notifications} N
 * @param {N} method
 * @param {(params: Notifications[N]) => void} callback
 */
export function listen(method, callback) {
  const listener = (/** @type {Event} */ event) =>
    callback(/** @type {CustomEvent} */ (event).detail);
  notifications.addEventListener(method, listener);
  return () => notifications.removeEventListener(method, listener);
}

/** Tells whether the Host has a method just now, which is how a feature knows of its plugin. */
export function useHas() {
  const known = useStore(methods);
  return (/** @type {keyof Methods} */ method) => known.has(method);
}

export function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/rpc`);
  socket.onmessage = ({ data }) => receive(JSON.parse(data));
  socket.onopen = () => greet().catch(() => socket?.close());
  socket.onclose = recover;
}

/** Ends this connection, and with it the calls that are still open. A new one follows. */
export function reconnect() {
  socket?.close();
}

async function greet() {
  const [info, watch] = await Promise.all([call("host.info"), call("studio.watch"), discover()]);
  if (build && build !== info.build) location.reload();
  build = info.build;
  userHome.set(watch.user_home);
  noteLogout(watch.last_logout);
  retryMs = FIRST_RETRY_MS;
  status.set("online");
  epoch.set(epoch.value + 1);
}

async function discover() {
  const document = await call("rpc.discover");
  methods.set(new Set(document.methods.map((method) => method.name)));
}

/** @param {Json} message */
function receive({ id, method, params, result, error }) {
  if (method) {
    if (params.type === "plugin.changed") discover().catch(() => {});
    if (method === "host.restarting") status.set("restarting");
    notifications.dispatchEvent(new CustomEvent(method, { detail: params }));
    return;
  }
  const request = pending.get(id);
  pending.delete(id);
  if (!error) return request?.resolve(result);
  request?.reject(
    error.data?.kind === "restarting"
      ? new RpcError(t("The Host is restarting. Nothing was done."), "disconnected")
      : new RpcError(
          error.data?.detail ?? error.message,
          error.data?.kind,
          error.data,
          request.method,
        ),
  );
}

async function recover() {
  const lost = t("The connection dropped before the answer came.");
  for (const { reject } of pending.values())
    reject(new RpcError(lost, "disconnected", { sent: true }));
  pending.clear();
  const wasOnline = status.value === "online";
  if (status.value !== "restarting" || retryMs === LAST_RETRY_MS) status.set("offline");
  if (!wasOnline && (await isRefused())) return awaitLogin();
  setTimeout(connect, retryMs);
  retryMs = Math.min(retryMs * 1.5, LAST_RETRY_MS);
}

/** A failed WebSocket does not say why, but a request does. */
async function isRefused() {
  const response = await fetch("/rpc", { method: "POST" }).catch(() => null);
  if (response?.status !== 401) return false;
  noteLogout(response.headers.get("Last-Logout") ?? "");
  return true;
}

/** Drafts end with a logout, also with one that this browser missed. @param {string} mark */
function noteLogout(mark) {
  const known = stored("last-logout", "");
  if (known.value !== mark) forgetDrafts();
  known.set(mark);
}

/** A login in another tab serves this one too. */
function awaitLogin() {
  status.set("logged-out");
  onceStoredElsewhere("key", connect);
}
