import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { status } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { setAtRisk, stored, useDraft, useStore, useUnsaved } from "../../core/store.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { toast } from "../../ui/toasts.js";
import { CommandHints, completions } from "./commands.js";
import { IMAGE_TYPES, Picture, readImage } from "./images.js";

/** @import { Children } from "../../core/html.js" */
/** @import { Image } from "./images.js" */
/** @import { Attempt } from "./sending.js" */
/** @import { ImagePart, SlashCommand, TextPart } from "../../core/protocol.js" */

export function hasKeyboard() {
  return matchMedia("(hover: hover), (pointer: none)").matches;
}

/**
 * A message that is not sent yet. Its text outlasts the page, and its images the view. `attempt` is
 * a sending of it that may have arrived. An edit makes it a new message.
 * @param {string} key
 */
export function useMessageDraft(key) {
  const [text, storeText] = useDraft(key, "");
  const [images, storeImages] = useUnsaved(key, /** @type {Image[]} */ ([]));
  const none = /** @type {Attempt | null} */ (null);
  const attempt = useMemo(() => stored(`draft.${key}.attempt`, none), [key]);
  function setText(/** @type {string} */ typed) {
    attempt.set(null);
    storeText(typed);
  }
  function changeImages(/** @type {(images: Image[]) => Image[]} */ change) {
    attempt.set(null);
    storeImages((attached) => {
      const changed = change(attached);
      setAtRisk(key, changed.length > 0);
      return changed;
    });
  }
  return { text, setText, images, changeImages, attempt };
}

/**
 * What was typed is cleared only once the Host has taken it.
 * @param {object} props
 * @param {ReturnType<typeof useMessageDraft>} props.draft
 * @param {SlashCommand[]} props.commands
 * @param {(input: (TextPart | ImagePart)[]) => Promise<boolean>} props.onSend Whether a message went to the agent. A command may take only the text.
 * @param {(() => Promise<void>) | false} [props.onStop] Given while a turn runs.
 * @param {string} props.placeholder
 * @param {Children} props.children
 */
export function Composer({ draft, commands, onSend, onStop, placeholder, children }) {
  const { text, setText, images, changeImages } = draft;
  const hints = completions(commands, text);
  const [sending, setSending] = useState(false);
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  const picker = useRef(/** @type {HTMLInputElement | null} */ (null));
  const online = useStore(status) === "online";
  const ready = online && !sending && Boolean(text.trim() || images.length);

  useLayoutEffect(() => {
    if (hasKeyboard() && !document.activeElement?.matches("input")) box.current?.focus();
  }, []);
  useLayoutEffect(() => {
    if (!box.current) return;
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [text]);

  async function send() {
    if (!ready) return;
    setSending(true);
    try {
      const delivered = await onSend([
        { type: "text", text },
        ...images.map((each) => ({ type: /** @type {const} */ ("image"), ...each })),
      ]);
      const now = box.current?.value ?? text;
      setText(now.startsWith(text) ? now.slice(text.length) : now);
      if (delivered) changeImages((attached) => attached.filter((each) => !images.includes(each)));
    } catch (error) {
      toast(error);
    }
    setSending(false);
  }

  function complete(/** @type {string} */ name) {
    setText(`/${name} `);
    box.current?.focus();
  }

  function press(/** @type {KeyboardEvent} */ event) {
    // Safari ends a composition before its Enter arrives, and marks that one with 229.
    if (event.isComposing || event.keyCode === 229) return;
    if (event.key === "Escape" && !onStop) box.current?.blur();
    if (event.key === "Tab" && !event.shiftKey && hints.length) {
      event.preventDefault();
      complete(hints[0].name);
    }
    if (event.key === "Enter" && !event.shiftKey && hasKeyboard()) {
      event.preventDefault();
      send();
    }
  }

  function attach(/** @type {Event} */ event, /** @type {FileList | null | undefined} */ files) {
    if (!files?.length) return;
    event.preventDefault();
    for (const file of files) {
      readImage(file).then((image) => changeImages((others) => [...others, image]), toast);
    }
    if (picker.current) picker.current.value = "";
  }

  return html`<div
    class="composer"
    onDragOver=${(/** @type {DragEvent} */ event) => event.preventDefault()}
    onDrop=${(/** @type {DragEvent} */ event) => attach(event, event.dataTransfer?.files)}
  >
    <${CommandHints} commands=${hints} onPick=${complete} />
    ${
      images.length > 0 &&
      html`<div class="row wrap attachments">
        ${images.map(
          (image) => html`<${Picture} image=${image} />
            <${Button} kind="quiet" icon=${ICONS.close} label=${t("Remove")}
              onClick=${() => changeImages((all) => all.filter((each) => each !== image))} />`,
        )}
      </div>`
    }
    <textarea
      ref=${box}
      rows="1"
      dir="auto"
      aria-label=${t("Message")}
      placeholder=${placeholder}
      value=${text}
      onInput=${() => setText(box.current?.value ?? "")}
      onKeyDown=${press}
      onPaste=${(/** @type {ClipboardEvent} */ event) =>
        event.clipboardData?.getData("text") || attach(event, event.clipboardData?.files)}
    />
    <div class="row">
      <input type="file" hidden multiple accept=${IMAGE_TYPES.join()} ref=${picker}
        onChange=${(/** @type {Event} */ event) => attach(event, picker.current?.files)} />
      <${Button} kind="quiet" icon=${ICONS.image} label=${t("Attach an image")}
        onClick=${() => picker.current?.click()} />
      <div class="row grow options">${children}</div>
      ${onStop && html`<${Button} icon=${ICONS.stop} label=${t("Stop")} onClick=${onStop} />`}
      <${Button} kind="primary" icon=${ICONS.send} label=${t("Send")} disabled=${!ready} onClick=${send} />
    </div>
  </div>`;
}
