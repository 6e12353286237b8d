// Drawing the timeline on its canvas. Lengths are in CSS pixels.

const AXIS_HEIGHT = 22;
const ROW_HEIGHT = 22;
const LEFT_MARGIN = 68;
const MIN_TICK_SPACING = 64;
const TICK_LABEL_WIDTH = 44;
const MIN_CAPTION_WIDTH = 24;
const POINT_RADIUS = 6;
const TICK_INTERVALS_SECONDS = [0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
const MAX_TICK_INTERVAL_SECONDS = 14400;
const COLOURS = {
  text: "#1c2433",
  muted: "#5f697d",
  track: "#f3f5f9",
  playhead: "#d12f2f",
  unlabelled: "rgb(95 105 125 / 14%)",
};

/** @typedef {{ name: string, segments: Segment[], hasScores: boolean }} Track */
/** @typedef {Track & { top: number, rowIndices: number[], rowCount: number }} TrackLayout */

/**
 * @typedef {object} Viewport
 * @property {number} width
 * @property {number} height
 * @property {number} startSeconds
 * @property {number} endSeconds
 * @property {number} secondsPerPixel
 */

// biome-ignore lint/correctness/noUnusedVariables: timeline.js uses this class.
class TimelinePainter {
  #context;
  #viewport;

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Viewport} viewport
   */
  constructor(context, viewport) {
    this.#context = context;
    this.#viewport = viewport;
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
  }

  drawAxis() {
    const { width, startSeconds, endSeconds, secondsPerPixel } = this.#viewport;
    const minIntervalSeconds = MIN_TICK_SPACING * secondsPerPixel;
    const intervalSeconds =
      TICK_INTERVALS_SECONDS.find((seconds) => seconds > minIntervalSeconds) ??
      MAX_TICK_INTERVAL_SECONDS;
    const fractionDigits = intervalSeconds < 1 ? 1 : 0;
    const firstIndex = Math.ceil(startSeconds / intervalSeconds);
    this.#context.fillStyle = COLOURS.muted;
    for (let index = firstIndex; index * intervalSeconds <= endSeconds; index++) {
      const tickSeconds = index * intervalSeconds;
      const x = this.#toPixels(tickSeconds);
      this.#context.fillRect(x, 4, 1, AXIS_HEIGHT - 8);
      if (x < width - TICK_LABEL_WIDTH) {
        this.#context.fillText(formatTime(tickSeconds, fractionDigits), x + 4, 10);
      }
    }
  }

  /**
   * @param {TrackLayout} track
   * @param {string[]} classes
   * @param {Segment | null} selectedSegment
   * @param {TimeRange[]} unlabelledRanges
   */
  drawTrack(track, classes, selectedSegment, unlabelledRanges) {
    const { width, startSeconds, endSeconds } = this.#viewport;
    const height = track.rowCount * ROW_HEIGHT + 2;
    this.#context.fillStyle = COLOURS.muted;
    this.#context.fillText(track.name, 0, track.top + ROW_HEIGHT / 2);
    this.#context.fillStyle = COLOURS.track;
    this.#context.fillRect(LEFT_MARGIN, track.top - 2, width - LEFT_MARGIN, height);
    this.#context.fillStyle = COLOURS.unlabelled;
    for (const range of unlabelledRanges) {
      const left = clamp(this.#toPixels(range.startSeconds), LEFT_MARGIN, width);
      const right = clamp(this.#toPixels(range.endSeconds), LEFT_MARGIN, width);
      this.#context.fillRect(left, track.top - 2, right - left, height);
    }
    for (const [index, segment] of track.segments.entries()) {
      if (segment.endSeconds < startSeconds || segment.startSeconds > endSeconds) continue;
      const top = track.top + track.rowIndices[index] * ROW_HEIGHT;
      const isSelected = segment === selectedSegment;
      if (isPoint(segment)) {
        this.#drawPoint(segment, top, isSelected);
      } else {
        this.#drawSegment(segment, top, classes[segment.classIndex], isSelected);
      }
    }
  }

  /** @param {number} seconds */
  drawPlayhead(seconds) {
    const { width, height, startSeconds } = this.#viewport;
    if (seconds < startSeconds) return;
    this.#context.fillStyle = COLOURS.playhead;
    this.#context.fillRect(Math.min(this.#toPixels(seconds), width - 2), 0, 2, height);
  }

  /**
   * @param {Segment} segment
   * @param {number} top
   * @param {string} caption
   * @param {boolean} isSelected
   */
  #drawSegment(segment, top, caption, isSelected) {
    const left = Math.max(this.#toPixels(segment.startSeconds), LEFT_MARGIN);
    const right = Math.min(this.#toPixels(segment.endSeconds), this.#viewport.width);
    const width = Math.max(right - left - 1, 1.5);
    if (segment.isUnlabelled) {
      this.#context.strokeStyle = formatClassColour(segment.classIndex);
      this.#context.lineWidth = isSelected ? 2.5 : 1;
      this.#context.strokeRect(left + 0.5, top + 0.5, width - 1, ROW_HEIGHT - 3);
    } else {
      this.#context.fillStyle = formatClassColour(segment.classIndex, isSelected ? 68 : 82);
      this.#context.fillRect(left, top, width, ROW_HEIGHT - 2);
      this.#context.fillStyle = formatClassColour(segment.classIndex);
      this.#context.fillRect(left, top + ROW_HEIGHT - 5, width, 3);
    }
    if (width > MIN_CAPTION_WIDTH) {
      this.#context.fillStyle = COLOURS.text;
      this.#context.fillText(this.#truncateText(caption, width - 8), left + 4, top + 9, width - 6);
    }
  }

  /**
   * Draws a diamond, whose size does not depend on the zoom.
   * @param {Segment} segment
   * @param {number} top
   * @param {boolean} isSelected
   */
  #drawPoint(segment, top, isSelected) {
    const x = this.#toPixels(segment.startSeconds);
    const y = top + ROW_HEIGHT / 2 - 1;
    const radius = isSelected ? POINT_RADIUS + 3 : POINT_RADIUS;
    this.#context.fillStyle = formatClassColour(segment.classIndex);
    this.#context.strokeStyle = formatClassColour(segment.classIndex);
    this.#context.lineWidth = 1;
    this.#context.beginPath();
    this.#context.moveTo(x - radius, y);
    this.#context.lineTo(x, y - radius);
    this.#context.lineTo(x + radius, y);
    this.#context.lineTo(x, y + radius);
    this.#context.closePath();
    this.#context.stroke();
    if (!segment.isUnlabelled) this.#context.fill();
  }

  /**
   * @param {string} text
   * @param {number} maxWidth
   */
  #truncateText(text, maxWidth) {
    const maxLength = Math.floor((maxWidth / this.#context.measureText(text).width) * text.length);
    if (maxLength >= text.length) return text;
    return `${text.slice(0, Math.max(maxLength - 1, 1))}…`;
  }

  /** @param {number} seconds */
  #toPixels(seconds) {
    return LEFT_MARGIN + (seconds - this.#viewport.startSeconds) / this.#viewport.secondsPerPixel;
  }
}
