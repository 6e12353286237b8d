// The viewer's lists, filters and keyboard shortcuts.

const MAX_LISTED_SEGMENTS = 300;
const SEEK_STEP_SECONDS = 0.1;
const SEEK_TOLERANCE_SECONDS = 0.1;
const ZOOM_FACTOR = 2;
const ALL_CLASSES = -1;

/**
 * @param {() => void} onClick
 * @param {...Node} children
 */
function createListItem(onClick, ...children) {
  const button = createElement("button", ...children);
  button.addEventListener("click", onClick);
  return createElement("li", button);
}

/**
 * Marks an item as current, and scrolls `list` to it. `scrollIntoView` would scroll the page too.
 * @param {HTMLElement} list
 * @param {number} index
 */
function highlightListItem(list, index) {
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const button = list.children[index]?.querySelector("button");
  if (!button) return;
  button.setAttribute("aria-current", "true");
  const buttonBounds = button.getBoundingClientRect();
  const listBounds = list.getBoundingClientRect();
  const topOverflow = Math.max(listBounds.top - buttonBounds.top, 0);
  const bottomOverflow = Math.max(buttonBounds.bottom - listBounds.bottom, 0);
  list.scrollTop += bottomOverflow - topOverflow;
}

/** @param {number} segmentCount */
function formatListFooter(segmentCount) {
  if (segmentCount === 0) return "Nothing reaches the threshold.";
  if (segmentCount <= MAX_LISTED_SEGMENTS) return "";
  return `${segmentCount - MAX_LISTED_SEGMENTS} more are on the timeline.`;
}

class Viewer {
  #videoList = getElement("video-list", HTMLUListElement);
  #segmentList = getElement("segment-list", HTMLOListElement);
  #data;
  #timeline;
  #player;
  #videoItems;
  #threshold;
  #classIndex = ALL_CLASSES;
  #videoIndex = 0;
  /** @type {Segment[]} */
  #detections = [];
  /** @type {Segment[]} */
  #filteredDetections = [];
  /** @type {Segment[]} */
  #labels = [];

  /** @type {Record<string, (() => void) | undefined>} */
  #shortcuts = {
    ArrowLeft: () => this.#selectAdjacentSegment(-1),
    ArrowRight: () => this.#selectAdjacentSegment(1),
    ArrowUp: () => this.#selectAdjacentVideo(-1),
    ArrowDown: () => this.#selectAdjacentVideo(1),
    ",": () => this.#seekTo(this.#player.currentSeconds - SEEK_STEP_SECONDS),
    ".": () => this.#seekTo(this.#player.currentSeconds + SEEK_STEP_SECONDS),
    "+": () => this.#timeline.scaleView(1 / ZOOM_FACTOR),
    "=": () => this.#timeline.scaleView(1 / ZOOM_FACTOR),
    "-": () => this.#timeline.scaleView(ZOOM_FACTOR),
    " ": () => this.#player.togglePlayback(),
  };

  /** @param {ViewerData} data It has at least one video. */
  constructor(data) {
    this.#data = data;
    this.#threshold = data.threshold;
    const timeline = new Timeline(data.classes, (seconds) => this.#seekTo(seconds));
    this.#timeline = timeline;
    this.#player = new Player(data.contactSheetGrid, (seconds) => timeline.movePlayhead(seconds));
    this.#videoItems = data.videos.map((video, index) => this.#createVideoItem(video, index));
    for (const item of this.#videoItems) this.#videoList.append(item);
    this.#bindZoomButtons();
    this.#bindThresholdSlider();
    this.#bindClassFilter();
    this.#bindVideoSearch();
    window.addEventListener("keydown", (event) => this.#handleKeyDown(event));
  }

  /** @param {number} index */
  selectVideo(index) {
    const video = this.#data.videos[index];
    this.#videoIndex = index;
    this.#detections = decodeSegments(`detected-${index}`);
    for (const segment of this.#detections) {
      const className = this.#data.classes[segment.classIndex];
      segment.isUnlabelled = isOutsideMarks(segment, className, video.marks);
    }
    getElement("marks-hint", HTMLParagraphElement).hidden = video.marks.length === 0;
    this.#labels = decodeSegments(`labelled-${index}`);
    getElement("video-title", HTMLHeadingElement).textContent = video.id;
    highlightListItem(this.#videoList, index);
    this.#timeline.resetView(video.durationSeconds);
    this.#player.loadVideo(video);
    this.#applyFilters();
  }

  #bindZoomButtons() {
    const factors = { "zoom-in": 1 / ZOOM_FACTOR, "zoom-out": ZOOM_FACTOR, "zoom-reset": Infinity };
    for (const [id, factor] of Object.entries(factors)) {
      const button = getElement(id, HTMLButtonElement);
      button.addEventListener("click", () => this.#timeline.scaleView(factor));
    }
  }

  #bindThresholdSlider() {
    const slider = getElement("threshold", HTMLInputElement);
    slider.valueAsNumber = this.#threshold;
    slider.addEventListener("input", () => {
      this.#threshold = slider.valueAsNumber;
      this.#applyFilters();
    });
  }

  #bindClassFilter() {
    const select = getElement("class-filter", HTMLSelectElement);
    const options = this.#data.classes.map((name, index) => new Option(name, String(index)));
    options.sort((left, right) => (left.text < right.text ? -1 : 1));
    for (const option of options) select.append(option);
    select.addEventListener("change", () => {
      this.#classIndex = Number(select.value);
      this.#applyFilters();
    });
  }

  #bindVideoSearch() {
    const input = getElement("video-search", HTMLInputElement);
    input.addEventListener("input", () => {
      const query = input.value.toLowerCase();
      for (const [index, video] of this.#data.videos.entries()) {
        this.#videoItems[index].hidden = !video.id.toLowerCase().includes(query);
      }
    });
  }

  /** @param {KeyboardEvent} event */
  #handleKeyDown(event) {
    const action = this.#shortcuts[event.key];
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const isControlFocused =
      event.target instanceof Element && event.target.matches("input, select, video, summary");
    if (!action || hasModifier || isControlFocused || this.#timeline.isAboveViewport) return;
    event.preventDefault();
    action();
  }

  #applyFilters() {
    // Scores are float32, so a score equal to the threshold needs the same rounding.
    const threshold = Math.fround(this.#threshold);
    const detections = this.#filterByClass(this.#detections);
    const segments = detections.filter((segment) => segment.score >= threshold);
    this.#filteredDetections = segments;
    getElement("threshold-value", HTMLOutputElement).textContent = this.#threshold.toFixed(2);

    const listedSegments = segments.slice(0, MAX_LISTED_SEGMENTS);
    const items = listedSegments.map((segment) => this.#createSegmentItem(segment));
    const footer = createElement("li", createElement("small", formatListFooter(segments.length)));
    this.#segmentList.replaceChildren(...items, footer);

    const tracks = [{ name: "Detected", segments, hasScores: true }];
    const video = this.#data.videos[this.#videoIndex];
    if (video.hasLabels) {
      const labels = this.#filterByClass(this.#labels);
      tracks.push({ name: "Labelled", segments: labels, hasScores: false });
    }
    const className = this.#data.classes[this.#classIndex] ?? null;
    this.#timeline.setTracks(tracks, findUnlabelledRanges(video.marks, className));
  }

  /** @param {Segment[]} segments */
  #filterByClass(segments) {
    if (this.#classIndex === ALL_CLASSES) return segments;
    return segments.filter((segment) => segment.classIndex === this.#classIndex);
  }

  /**
   * @param {VideoEntry} video
   * @param {number} index
   */
  #createVideoItem(video, index) {
    const count = String(video.confidentCount);
    const details = createElement("small", video.role ? `${video.role} · ${count}` : count);
    const name = createElement("span", video.id);
    const item = createListItem(() => this.selectVideo(index), name, details);
    item.title = video.id;
    return item;
  }

  /** @param {Segment} segment */
  #createSegmentItem(segment) {
    const swatch = createElement("i");
    swatch.style.background = formatClassColour(segment.classIndex);
    swatch.classList.toggle("point", isPoint(segment));
    const name = createElement("span", this.#data.classes[segment.classIndex]);
    const startTime = formatTime(segment.startSeconds);
    const details = createElement("small", `${startTime} · ${segment.score.toFixed(2)}`);
    if (segment.isUnlabelled) details.prepend("unlabelled · ");
    return createListItem(() => this.#selectSegment(segment), swatch, name, details);
  }

  /** @param {number} seconds */
  #seekTo(seconds) {
    this.#timeline.selectedSegment = null;
    this.#player.seekTo(seconds);
  }

  /** @param {Segment} segment */
  #selectSegment(segment) {
    this.#timeline.selectedSegment = segment;
    this.#player.seekTo(segment.startSeconds);
    highlightListItem(this.#segmentList, this.#filteredDetections.indexOf(segment));
  }

  /** @param {1 | -1} direction */
  #selectAdjacentSegment(direction) {
    const segment = this.#findAdjacentSegment(direction);
    if (segment) this.#selectSegment(segment);
  }

  /**
   * Steps from the selected segment while the playhead is in it, and otherwise from the playhead.
   * @param {1 | -1} direction
   * @returns {Segment | undefined}
   */
  #findAdjacentSegment(direction) {
    const segments = this.#filteredDetections;
    const selected = this.#timeline.selectedSegment;
    const seconds = this.#player.currentSeconds;
    const isInSelected =
      selected &&
      seconds >= selected.startSeconds - SEEK_TOLERANCE_SECONDS &&
      seconds <= selected.endSeconds + SEEK_TOLERANCE_SECONDS;
    if (isInSelected) return segments[segments.indexOf(selected) + direction];
    if (direction > 0) return segments.find((segment) => segment.startSeconds >= seconds);
    return segments.findLast((segment) => segment.startSeconds < seconds);
  }

  /**
   * Skips the videos that the search hides.
   * @param {1 | -1} direction
   */
  #selectAdjacentVideo(direction) {
    let index = this.#videoIndex + direction;
    while (this.#videoItems[index]?.hidden) index += direction;
    if (this.#videoItems[index]) this.selectVideo(index);
  }
}

/** @type {ViewerData} */
const viewerData = JSON.parse(getElement("viewer-data", HTMLScriptElement).text);
new Viewer(viewerData).selectVideo(0);
