import { useState } from "preact/hooks";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";

/** @import { ImagePart } from "../../core/protocol.js" */

/** @typedef {Omit<ImagePart, "type">} Image */

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_MIB = 20;

/** A click enlarges it. @param {{image: Image}} props */
export function Picture({ image: { media_type, data } }) {
  const [large, setLarge] = useState(false);
  if (!IMAGE_TYPES.includes(media_type)) return html`<small>${media_type}</small>`;
  return html`<button type="button" class="picture" aria-expanded=${large} onClick=${() => setLarge(!large)}>
    <img src="data:${media_type};base64,${data}" alt=${t("Image")} />
  </button>`;
}

/** @param {File} file @returns {Promise<Image>} */
export function readImage(file) {
  return new Promise((resolve, reject) => {
    if (!IMAGE_TYPES.includes(file.type) || file.size > MAX_MIB << 20) {
      const values = { name: file.name, size: MAX_MIB };
      throw new Error(t("{name} is not a PNG, JPEG, GIF or WebP of up to {size} MiB.", values));
    }
    const reader = new FileReader();
    reader.onerror = () => reject(reader.error);
    const media_type = /** @type {Image["media_type"]} */ (file.type);
    reader.onload = () => resolve({ media_type, data: String(reader.result).split(",")[1] });
    reader.readAsDataURL(file);
  });
}
