// Types and helpers. page.py concatenates the scripts, so they share one scope.
/* biome-ignore-all lint/correctness/noUnusedVariables: the other scripts use these functions. */

/**
 * Must match `_VideoEntry` in page.py.
 * @typedef {object} VideoEntry
 * @property {string} id
 * @property {string | null} role
 * @property {number} durationSeconds
 * @property {number} confidentCount
 * @property {string | null} videoUrl
 * @property {string | null} contactSheetUrl
 * @property {boolean} hasLabels
 * @property {Mark[]} marks In order of time. Without any, the whole video is labelled.
 */

/** @typedef {{ startSeconds: number, endSeconds: number }} TimeRange */

/**
 * Must match `_Mark` in page.py. A `className` of null stands for all classes.
 * @typedef {TimeRange & { className: string | null }} Mark
 */

/** @typedef {{ columnCount: number, rowCount: number }} ContactSheetGrid */

/**
 * @typedef {object} ViewerData
 * @property {VideoEntry[]} videos
 * @property {string[]} classes
 * @property {number} threshold
 * @property {ContactSheetGrid} contactSheetGrid
 */

/**
 * @typedef {object} Segment
 * @property {number} startSeconds
 * @property {number} endSeconds
 * @property {number} score
 * @property {number} classIndex
 * @property {boolean} [isUnlabelled] Whether it lies outside the time labelled for its class.
 */

/** @param {Segment} segment */
function isPoint(segment) {
  return segment.startSeconds === segment.endSeconds;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} expectedType
 * @returns {T}
 */
function getElement(id, expectedType) {
  const element = document.getElementById(id);
  if (!(element instanceof expectedType)) {
    throw new TypeError(`The page has no ${expectedType.name} with id "${id}".`);
  }
  return element;
}

/**
 * Strings in `children` become text nodes, so labels are never parsed as HTML.
 * @param {keyof HTMLElementTagNameMap} tagName
 * @param {...(Node | string)} children
 */
function createElement(tagName, ...children) {
  const element = document.createElement(tagName);
  element.append(...children);
  return element;
}

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

/**
 * Must match `format_class_colour` in charts.py.
 * @param {number} classIndex
 */
function formatClassColour(classIndex, lightnessPercent = 48) {
  const hueDegrees = (215 + classIndex * 137.5) % 360;
  return `hsl(${hueDegrees} 62% ${lightnessPercent}%)`;
}

/**
 * Returns m:ss.s, or h:mm:ss.s from one hour.
 * @param {number} seconds
 */
function formatTime(seconds, fractionDigits = 1) {
  // Round first, so that 59.99 becomes 1:00.0 and not 0:60.0.
  const roundedSeconds = Number(seconds.toFixed(fractionDigits));
  const hours = Math.floor(roundedSeconds / 3600);
  const minutes = Math.floor(roundedSeconds / 60) % 60;
  const secondsText = formatTimeField(roundedSeconds % 60, fractionDigits);
  if (hours === 0) return `${minutes}:${secondsText}`;
  return `${hours}:${formatTimeField(minutes, 0)}:${secondsText}`;
}

/**
 * @param {number} value
 * @param {number} fractionDigits
 */
function formatTimeField(value, fractionDigits) {
  const text = value.toFixed(fractionDigits);
  return value < 10 ? `0${text}` : text;
}

/**
 * Decodes the rows that `_encode_segments` in page.py wrote, sorted by time.
 * @param {string} elementId
 * @returns {Segment[]}
 */
function decodeSegments(elementId) {
  const columnCount = 4;
  const binaryText = atob(getElement(elementId, HTMLScriptElement).text);
  const bytes = Uint8Array.from(binaryText, (character) => character.charCodeAt(0));
  const values = new Float32Array(bytes.buffer);
  const segments = [];
  for (let offset = 0; offset < values.length; offset += columnCount) {
    const row = values.subarray(offset, offset + columnCount);
    const [startSeconds, endSeconds, score, classIndex] = row;
    segments.push({ startSeconds, endSeconds, score, classIndex });
  }
  return segments.sort(
    (left, right) => left.startSeconds - right.startSeconds || left.endSeconds - right.endSeconds,
  );
}
