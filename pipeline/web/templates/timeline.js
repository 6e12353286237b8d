// The timeline's layout, panning and zooming. Lengths are in CSS pixels.

const TRACK_GAP = 10;
const MIN_DRAG_DISTANCE = 4;
const MAX_TRACK_ROWS = 8;
const OVERLAP_TOLERANCE_SECONDS = 0.05;
const MIN_SPAN_SECONDS = 1;

/**
 * Puts overlapping segments in different rows. Beyond MAX_TRACK_ROWS, they overlap.
 * @param {Segment[]} segments In order of time.
 */
function assignRows(segments) {
  /** @type {number[]} */
  const rowEnds = [];
  /** @type {Map<Segment, number>} */
  const rowIndices = new Map();
  for (const segment of segments) {
    const maxEndSeconds = segment.startSeconds + OVERLAP_TOLERANCE_SECONDS;
    let rowIndex = rowEnds.findIndex((endSeconds) => endSeconds <= maxEndSeconds);
    if (rowIndex < 0) {
      const canAddRow = rowEnds.length < MAX_TRACK_ROWS;
      rowIndex = canAddRow ? rowEnds.length : rowEnds.indexOf(Math.min(...rowEnds));
    }
    rowEnds[rowIndex] = segment.endSeconds;
    rowIndices.set(segment, rowIndex);
  }
  return { rowIndices, rowCount: rowEnds.length };
}

/**
 * Points go below the intervals, in a row for each class, so that they hide nothing.
 * @param {Track} track Its segments are sorted by time.
 * @param {number} top
 * @returns {TrackLayout}
 */
function layOutTrack(track, top) {
  const intervalRows = assignRows(track.segments.filter((segment) => !isPoint(segment)));
  const pointClasses = new Set(track.segments.filter(isPoint).map((point) => point.classIndex));
  const sortedClasses = [...pointClasses].sort((left, right) => left - right);
  const rowIndices = track.segments.map(
    (segment) =>
      intervalRows.rowIndices.get(segment) ??
      intervalRows.rowCount + (sortedClasses.indexOf(segment.classIndex) % MAX_TRACK_ROWS),
  );
  const rowCount = intervalRows.rowCount + Math.min(pointClasses.size, MAX_TRACK_ROWS);
  return { ...track, top, rowIndices, rowCount: Math.max(rowCount, 1) };
}

// biome-ignore lint/correctness/noUnusedVariables: report.js uses this class.
class Timeline {
  /** @type {Segment | null} */
  selectedSegment = null;
  #canvas = getElement("timeline", HTMLCanvasElement);
  #context = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #classes;
  #onSeek;
  /** @type {TrackLayout[]} */
  #tracks = [];
  /** @type {TimeRange[]} */
  #unlabelledRanges = [];
  #height = AXIS_HEIGHT;
  #durationSeconds = 1;
  #playheadSeconds = 0;
  #viewStartSeconds = 0;
  #viewEndSeconds = 1;
  /** @type {{ startX: number, viewStartSeconds: number, hasMoved: boolean } | null} */
  #drag = null;

  /**
   * @param {string[]} classes
   * @param {(seconds: number) => void} onSeek
   */
  constructor(classes, onSeek) {
    this.#classes = classes;
    this.#onSeek = onSeek;
    this.#canvas.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    this.#canvas.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    this.#canvas.addEventListener("pointerup", (event) => this.#handlePointerUp(event));
    this.#canvas.addEventListener("pointercancel", () => {
      this.#drag = null;
    });
    this.#canvas.addEventListener("wheel", (event) => this.#handleWheel(event));
    window.addEventListener("resize", () => this.#drawCanvas());
  }

  get isAboveViewport() {
    return this.#canvas.getBoundingClientRect().bottom < 0;
  }

  get #spanSeconds() {
    return this.#viewEndSeconds - this.#viewStartSeconds;
  }

  get #secondsPerPixel() {
    return this.#spanSeconds / (this.#canvas.clientWidth - LEFT_MARGIN);
  }

  /** @param {number} durationSeconds */
  resetView(durationSeconds) {
    this.#durationSeconds = durationSeconds;
    this.#viewStartSeconds = 0;
    this.#viewEndSeconds = durationSeconds;
  }

  /**
   * @param {Track[]} tracks
   * @param {TimeRange[]} unlabelledRanges
   */
  setTracks(tracks, unlabelledRanges) {
    this.#unlabelledRanges = unlabelledRanges;
    this.selectedSegment = null;
    this.#tracks = [];
    this.#height = AXIS_HEIGHT;
    for (const track of tracks) {
      const layout = layOutTrack(track, this.#height);
      this.#tracks.push(layout);
      this.#height += layout.rowCount * ROW_HEIGHT + TRACK_GAP;
    }
    this.#drawCanvas();
  }

  /**
   * Pans if `seconds` is outside the view.
   * @param {number} seconds
   */
  movePlayhead(seconds) {
    this.#playheadSeconds = seconds;
    if (seconds < this.#viewStartSeconds || seconds > this.#viewEndSeconds) {
      this.#setView(seconds - this.#spanSeconds / 10, this.#spanSeconds);
    } else {
      this.#drawCanvas();
    }
  }

  /**
   * Multiplies the visible span by `factor`. `anchorSeconds` keeps its position on the canvas.
   * @param {number} factor
   */
  scaleView(
    factor,
    anchorSeconds = clamp(this.#playheadSeconds, this.#viewStartSeconds, this.#viewEndSeconds),
  ) {
    const spanSeconds = clamp(this.#spanSeconds * factor, MIN_SPAN_SECONDS, this.#durationSeconds);
    const anchorFraction = (anchorSeconds - this.#viewStartSeconds) / this.#spanSeconds;
    this.#setView(anchorSeconds - anchorFraction * spanSeconds, spanSeconds);
  }

  /**
   * @param {number} startSeconds
   * @param {number} spanSeconds
   */
  #setView(startSeconds, spanSeconds) {
    this.#viewStartSeconds = clamp(startSeconds, 0, this.#durationSeconds - spanSeconds);
    this.#viewEndSeconds = this.#viewStartSeconds + spanSeconds;
    this.#drawCanvas();
  }

  /** @param {number} x */
  #toSeconds(x) {
    return this.#viewStartSeconds + (x - LEFT_MARGIN) * this.#secondsPerPixel;
  }

  #drawCanvas() {
    const width = this.#canvas.clientWidth;
    this.#canvas.style.height = `${this.#height}px`;
    // Assigning the size also clears the canvas and resets its context.
    this.#canvas.width = width * devicePixelRatio;
    this.#canvas.height = this.#height * devicePixelRatio;
    this.#context.scale(devicePixelRatio, devicePixelRatio);
    const painter = new TimelinePainter(this.#context, {
      width,
      height: this.#height,
      startSeconds: this.#viewStartSeconds,
      endSeconds: this.#viewEndSeconds,
      secondsPerPixel: this.#secondsPerPixel,
    });
    painter.drawAxis();
    for (const track of this.#tracks) {
      painter.drawTrack(track, this.#classes, this.selectedSegment, this.#unlabelledRanges);
    }
    painter.drawPlayhead(this.#playheadSeconds);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #findSegment(x, y) {
    const seconds = this.#toSeconds(x);
    for (const track of this.#tracks) {
      const rowIndex = Math.floor((y - track.top) / ROW_HEIGHT);
      const row = track.segments.filter((_, index) => track.rowIndices[index] === rowIndex);
      const distances = row.map(({ startSeconds, endSeconds }) =>
        Math.abs(seconds - clamp(seconds, startSeconds, endSeconds)),
      );
      const minDistance = distances.reduce((min, distance) => Math.min(min, distance), Infinity);
      const segment = row[distances.lastIndexOf(minDistance)];
      if (!segment) continue;
      const maxDistance = isPoint(segment) ? POINT_RADIUS * this.#secondsPerPixel : 0;
      if (minDistance <= maxDistance) return { track, segment };
    }
    return null;
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #formatTooltip(x, y) {
    const target = this.#findSegment(x, y);
    if (!target) return "";
    const { track, segment } = target;
    const start = formatTime(segment.startSeconds);
    const parts = [
      isPoint(segment) ? `at ${start}` : `${start} to ${formatTime(segment.endSeconds)}`,
    ];
    if (track.hasScores) parts.push(`score ${segment.score.toFixed(2)}`);
    if (segment.isUnlabelled) parts.push("in unlabelled time");
    return `${this.#classes[segment.classIndex]}: ${parts.join(", ")}`;
  }

  /** @param {PointerEvent} event */
  #handlePointerDown(event) {
    this.#drag = {
      startX: event.offsetX,
      viewStartSeconds: this.#viewStartSeconds,
      hasMoved: false,
    };
    this.#canvas.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  #handlePointerMove(event) {
    this.#canvas.title = this.#formatTooltip(event.offsetX, event.offsetY);
    if (!this.#drag) return;
    const distance = event.offsetX - this.#drag.startX;
    this.#drag.hasMoved ||= Math.abs(distance) > MIN_DRAG_DISTANCE;
    if (this.#drag.hasMoved) {
      const startSeconds = this.#drag.viewStartSeconds - distance * this.#secondsPerPixel;
      this.#setView(startSeconds, this.#spanSeconds);
    }
  }

  /** @param {PointerEvent} event */
  #handlePointerUp(event) {
    const isClick = this.#drag && !this.#drag.hasMoved;
    this.#drag = null;
    if (!isClick || event.offsetX < LEFT_MARGIN) return;
    const segment = this.#findSegment(event.offsetX, event.offsetY)?.segment;
    this.#onSeek(
      segment && isPoint(segment) ? segment.startSeconds : this.#toSeconds(event.offsetX),
    );
  }

  /** @param {WheelEvent} event */
  #handleWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const factor = Math.exp(clamp(event.deltaY, -40, 40) / 100);
    this.scaleView(factor, this.#toSeconds(event.offsetX));
  }
}
